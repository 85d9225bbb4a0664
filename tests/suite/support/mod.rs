//! What the tests share.

#[macro_use]
pub mod harness;
#[macro_use]
pub mod backends;
pub mod hub;
pub mod models;

pub mod binary;
pub mod cuda;
#[macro_use]
pub mod devices;
pub mod scripted;
