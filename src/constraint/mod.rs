//! Which tokens may come next: a schema as fields, and their answers as a token trie.

mod field;
mod graph;
mod keywords;
mod masks;
mod pieces;
mod schema;
mod trie;
mod value_set;

pub use field::{Field, answer_text};
pub use graph::{Edge, NodeId};
pub use schema::fields_of;
pub use trie::{RoundTrip, Trie};
