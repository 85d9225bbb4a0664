//! A stand-in for NVIDIA's driver library that interprets PTX, and refuses much that a card lets pass.
//!
//! `driver` has the entry points and queues the work, `ptx` splits a module into kernels and statements,
//! `instructions` turns each statement into a closure over a warp's 32 lanes, and `machine` runs them and watches
//! every access to memory. See docs/emulator.md.

mod driver;
mod instructions;
mod log;
mod machine;
mod ptx;
mod settings;

pub use log::{Direction, Event, KernelRun, Loads, Traffic};
pub use settings::Settings;
