//! Products with quantised weights, in 8-bit integers.
//!
//! Weights stay at their size in the file. A product rounds its inputs to int8, and one kernel multiplies them by the
//! codes of any type, which it unpacks to bytes in registers.

mod inputs;
mod packed;
mod product;

pub use inputs::Inputs;
pub use packed::{Packed, pack};
pub use product::add_panel;

/// The inputs that are unpacked at a time: the largest block.
const CHUNK: usize = 256;
/// The inputs that share a scale: the smallest block.
const STRIP: usize = 32;
/// The bytes in a lane, which `vpdpbusd` multiplies and sums at once.
const QUAD: usize = 4;
