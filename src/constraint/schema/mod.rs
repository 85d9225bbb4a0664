//! JSON Schema. Each keyword is enforced, or is a known annotation, or is refused with its path.
//!
//! `read` turns subschemas into nodes, and `logic` multiplies their `$ref`, `allOf`, `anyOf` and `oneOf` out into plain
//! alternatives. From those, `outline` lists the fields for the trie, and `answers` writes rules for the general path.

mod admit;
mod answers;
mod formats;
mod lists;
mod logic;
mod node;
mod numbers;
mod outline;
mod overlap;
mod read;
mod strings;
mod wording;

use anyhow::{Error, anyhow};

use node::Node;
pub use outline::{Outline, Property, fields_of};

/// The keyword that marks a value which must be written in the ticket.
pub const FROM_TICKET: &str = "x-from-ticket";

/// The subschemas that the top one, at index 0, leads to.
pub struct Schema {
    nodes: Vec<Node>,
}

impl Schema {
    pub fn is_grounded(&self) -> bool {
        self.nodes.iter().any(|node| node.from_ticket)
    }
}

fn fault(keyword: &str, path: &str, advice: &str) -> Error {
    anyhow!("`{:.80}` at {} {advice}", keyword.escape_debug().to_string(), shown(path))
}

/// A path on one line, of a length fit for a message.
fn shown(path: &str) -> String {
    path.escape_debug().take(300).collect()
}
