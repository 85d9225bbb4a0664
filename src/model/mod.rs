//! A checkpoint on disk or on the hub, and the forward pass over it.

mod bpe;
mod cache;
mod chat;
mod checkpoint;
mod config;
mod conversation;
mod forward;
mod gguf;
mod hub;
mod json;
mod load;
mod probe;
mod random;
mod recipe;
mod safetensors;
mod slots;
mod source;
mod tokenizer;
mod weights;

pub(crate) use cache::digest;
pub use chat::{ChatTemplate, Frame, Rest};
pub use checkpoint::{Checkpoint, DEFAULT_MODEL, open_tokenizer};
pub use config::{Architecture, Config};
pub use conversation::{Message, Prompt, Role};
pub use forward::{Model, Scratch};
pub use hub::{Download, Progress};
pub use probe::{Probe, ProbePlan};
pub use random::{RandomWeights, random_blocks};
pub use recipe::Recipe;
pub use slots::Slot;
pub use tokenizer::Tokenizer;
pub use weights::Weights;
