//! What the tests share.

#[macro_use]
pub mod harness;
pub mod models;

pub mod binary;
pub mod cuda;
