//! Support tickets in, strict JSON out, on an LLM engine written from scratch in Rust and CUDA.
//!
//! Imports point one way: `eval` → `task`, `records` → `engine` → `constraint` → `model` → `backend`.

pub mod backend;

pub mod model;

pub mod constraint;

pub mod engine;

pub mod records;

pub mod task;

pub mod eval;

pub mod server;

#[cfg(doctest)]
#[doc = include_str!("../docs/exercise.md")]
struct Exercise;
