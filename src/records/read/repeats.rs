//! Notices ids that repeat, in bounded memory.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::records::text::{excerpt, plain};
use crate::records::ticket::Ticket;

/// At least this many of the latest ids are remembered, and at most twice as many, in 9 bytes each.
const REMEMBERED: usize = 400_000;

#[derive(Default)]
pub struct Repeats {
    hasher: RandomState,
    newer: HashSet<u64>,
    older: HashSet<u64>,
    count: usize,
    first: Option<String>,
}

impl Repeats {
    pub fn see(&mut self, ticket: &Ticket) {
        if self.newer.len() == REMEMBERED {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let hash = self.hasher.hash_one(plain(&ticket.id));
        if !self.newer.insert(hash) || self.older.contains(&hash) {
            self.count += 1;
            self.first
                .get_or_insert_with(|| format!("{} on line {}", excerpt(&ticket.id.to_string(), 60), ticket.line));
        }
    }

    pub fn warning(&self) -> Option<String> {
        let (first, count) = (self.first.as_ref()?, self.count);
        Some(format!(
            "repeated ids: {count}, the first being {first}; every row is kept, and --id-column picks other ids"
        ))
    }
}
