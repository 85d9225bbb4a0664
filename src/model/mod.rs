//! A checkpoint on disk or on the hub, and the forward pass over it.

mod cache;
mod chat;
mod checkpoint;
mod config;
mod hub;
mod json;
mod safetensors;
mod source;
mod tokenizer;
mod weights;

pub use self::safetensors::Safetensors;
pub use chat::{ChatTemplate, Frame, Rest};
pub use checkpoint::{Checkpoint, DEFAULT_MODEL, open_tokenizer};
pub use config::{Architecture, Config};
pub use hub::{Download, Progress};
pub use tokenizer::Tokenizer;
pub use weights::{RandomWeights, Weights};
