//! The engine's one primitive: rows, what each may attend to, and which of them are read.
//!
//! A sequence keeps its keys and values as *entries* 0, 1, 2, … in a list of pages. Sequences that share a prefix
//! list the same first pages. The first entries form a chain, the *trunk*; any after it form a tree, stored in
//! depth-first order. Prefill, decoding, forced runs and tree scoring are all this one layout.

use bytemuck::{Pod, Zeroable};

use super::{Bitmask, Draw, Line, Subject, Tap};

/// Entries in a page of the cache.
pub const PAGE_SLOTS: usize = 16;

/// The work of one pass over the weights.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// At least one.
    pub rows: Vec<Row>,
    /// One for each sequence, in the order of `rows`, and together covering them.
    pub spans: Vec<Span>,
    /// The spans' page lists, end to end.
    pub pages: Vec<u32>,
    /// For each span's entries past its trunk, the first entry that no longer descends from it.
    pub subtree_ends: Vec<u32>,
    /// Made before any row is computed. No page is both a source and a target.
    pub copies: Vec<PageCopy>,
    /// Possibly none, and possibly several for one row.
    pub reads: Vec<Read>,
    /// One for each read, or none at all.
    pub draws: Vec<Option<Draw>>,
    /// Masks for this pass alone, as a grammar's are. At most one for each span.
    pub masks: Vec<Bitmask>,
    /// Only in a pass for a fitted head: one for each row, one for each span, and one for each read.
    pub taps: Vec<Tap>,
    pub lines: Vec<Line>,
    pub subjects: Vec<Subject>,
}

impl Batch {
    /// One new sequence in the cache's first pages, with no reads.
    pub fn chain(tokens: impl IntoIterator<Item = u32>) -> Self {
        let rows: Vec<_> = (0..).zip(tokens).map(|(position, token)| Row { token, position, slot: position }).collect();
        let count = rows.len() as u32;
        let span =
            Span { first_row: 0, rows: count, first_entry: 0, first_page: 0, trunk: count, first_subtree_end: 0 };
        Self { rows, spans: vec![span], pages: (0..count.div_ceil(PAGE_SLOTS as u32)).collect(), ..Self::default() }
    }

    pub fn draw(&self, read: usize) -> Option<Draw> {
        self.draws.get(read).copied().flatten()
    }
}

/// One token to compute.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Row {
    pub token: u32,
    /// For RoPE: the number of entries that it sees, itself not counted.
    pub position: u32,
    /// Where its key and value go: `page * PAGE_SLOTS + entry % PAGE_SLOTS`.
    pub slot: u32,
}

/// The consecutive rows that extend one sequence.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Span {
    pub first_row: u32,
    /// At least one.
    pub rows: u32,
    /// The entry that `first_row` becomes; the earlier ones are in the cache.
    pub first_entry: u32,
    /// Index into [`Batch::pages`] of the page with entry 0. The list covers [`Span::entries`].
    pub first_page: u32,
    /// Entries below this are seen by every later entry. At most [`Span::entries`], as it is for a chain.
    pub trunk: u32,
    /// Index into [`Batch::subtree_ends`] for entry `trunk`. The list covers `trunk..entries()`.
    pub first_subtree_end: u32,
}

impl Span {
    /// The sequence's length once this pass is done.
    pub fn entries(&self) -> usize {
        (self.first_entry + self.rows) as usize
    }

    /// Whether entry `query` attends to entry `key`: to itself and its ancestors, and to nothing else.
    pub fn sees(&self, subtree_ends: &[u32], query: u32, key: u32) -> bool {
        key <= query && (key < self.trunk || query < subtree_ends[(self.first_subtree_end + key - self.trunk) as usize])
    }
}

/// Gives a forked sequence its own copy of the page that it shares only in part.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PageCopy {
    pub from: u32,
    pub to: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MaskId {
    /// From [`Backend::add_mask`](super::Backend::add_mask).
    Stored(u32),
    /// An index into [`Batch::masks`].
    InBatch(u32),
}

/// Asks for the best allowed token after a row.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub row: u32,
    /// As long as the head has rows.
    pub mask: MaskId,
    pub scoring: Scoring,
    /// Whether the allowed tokens' scores come back too. Without them a read returns 4 bytes.
    pub with_scores: bool,
}

/// How the head is scored for a read. The pick is the same either way, up to rounding on CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// Fused: only the rows of the head that the mask allows are read. Right for any mask, and fast for a sparse one.
    AllowedRows,
    /// One matrix product for all such reads, then the masked argmax over its scores.
    WholeHead,
}

/// The largest batch, which sizes every buffer ahead of the first pass.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub rows: usize,
    /// Bounds the page copies and [`Batch::masks`] too.
    pub spans: usize,
    /// Bounds [`Batch::pages`].
    pub listed_pages: usize,
    pub subtree_ends: usize,
    pub reads: usize,
    /// How many of the reads may use [`Scoring::WholeHead`].
    pub whole_head_reads: usize,
    /// The allowed tokens of all reads that use [`Scoring::AllowedRows`] and ask for scores or a [`Draw`].
    pub scores: usize,
    /// Rows of the head.
    pub vocabulary: usize,
}
