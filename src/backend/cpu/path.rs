//! The entries that a row attends to, in order.

use std::iter::Peekable;

use crate::backend::{Batch, Span};

#[derive(Clone)]
pub struct Path<'a> {
    /// The path starts with this many entries of the trunk, each in the place of its own number.
    pub trunk: usize,
    pub branch: Peekable<Branch<'a>>,
}

impl<'a> Path<'a> {
    pub fn new(batch: &'a Batch, span: &Span, row: usize) -> Self {
        let (query, trunk) = (span.first_entry as usize + row - span.first_row as usize, span.trunk as usize);
        let subtree_ends = batch.subtree_ends.get(span.first_subtree_end as usize..).unwrap_or_default();
        Self { trunk: trunk.min(query + 1), branch: Branch { subtree_ends, trunk, next: trunk, query }.peekable() }
    }
}

/// The entries past the trunk that a query [sees](Span::sees), found by skipping whole subtrees.
#[derive(Clone)]
pub struct Branch<'a> {
    subtree_ends: &'a [u32],
    trunk: usize,
    next: usize,
    query: usize,
}

impl Iterator for Branch<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while self.next <= self.query {
            let (entry, end) = (self.next, self.subtree_ends[self.next - self.trunk] as usize);
            if self.query < end {
                self.next += 1;
                return Some(entry);
            }
            self.next = end.max(entry + 1);
        }
        None
    }
}
