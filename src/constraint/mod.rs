//! Which tokens may come next: a schema as fields, and their answers as a token trie.

mod field;
mod schema;
mod value_set;

pub use field::{Field, answer_text};
pub use schema::fields_of;
