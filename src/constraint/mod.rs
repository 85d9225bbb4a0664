//! Which tokens may come next.
//!
//! A finite schema becomes fields, and their answers a token trie. Any other schema (`schema/`), and any regex or
//! grammar (`syntax/`), becomes context-free rules (`rules/`), which llguidance turns into a mask at each step.

mod budget;
mod compiler;
mod decimal;
mod field;
mod grammar;
mod graph;
mod masks;
mod mentions;
mod pieces;
mod rules;
mod schema;
mod syntax;
mod trie;
mod vocabulary;
mod walk;

pub use compiler::{Compiled, Compiler, Source};
pub use field::{Field, answer_text};
pub use grammar::{Cursor, Grammar, StartError};
pub use graph::{Edge, NodeId};
pub use mentions::Mentions;
pub use schema::{FROM_TICKET, Outline, Property, fields_of};
pub use trie::{RoundTrip, Trie};
pub use walk::{Choice, Walk, Walker};
