//! A batch's way to the device, in the layout of `kernels/batch.cuh`, and its picks' way back.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::Pod;

use super::device::Device;
use super::memory::{Address, Memory, Pinned};
use super::operations::Scratch;
use super::pass::Recordings;
use super::picks::{Choice, Draw, MOST_LOGPROB_WORDS, Mask, Reads};
use super::storage::Buffer;
use crate::backend::mask_store::MaskStore;
use crate::backend::{Batch, Bitmask, Extent, Limits, Line, MaskId, PageCopy, Pick, Row, Span, Subject, Tap};

/// The lists of the device's `Batch`, in the order of its fields.
#[derive(Clone, Copy)]
enum List {
    Rows,
    ReadRows,
    WholeHead,
    AllowedRows,
    Draws,
    Spans,
    Pages,
    SubtreeEnds,
    Copies,
    Taps,
    Lines,
    Subjects,
}

const LISTS: usize = List::Subjects as usize + 1;

/// A list's count and offset.
const LIST_WORDS: usize = 2;

/// Whole-head reads whose scores come back in one copy. More take several.
const SCORE_LINES_AT_ONCE: usize = 16;

/// Up to this many rows a pass is short enough for its launches to show, and is worth a graph.
const MAX_REPLAYED_ROWS: usize = 256;

/// All that a pass's launches depend on. Small counts are rounded up, so that few graphs serve every batch.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Padded {
    pub rows: usize,
    pub reads: usize,
    pub whole_head_reads: usize,
    pub allowed_rows_reads: usize,
    pub draws: usize,
    pub spans: usize,
    pub copies: usize,
    pub mask_width: usize,
}

impl Padded {
    pub fn is_worth_replaying(&self) -> bool {
        self.rows <= MAX_REPLAYED_ROWS
    }
}

fn pad(count: usize) -> usize {
    if (1..=MAX_REPLAYED_ROWS).contains(&count) { count.next_power_of_two() } else { count }
}

/// How many lines an operation has.
#[derive(Clone, Copy)]
pub struct Lines {
    /// Where the kernel finds the true number.
    pub count: Address,
    /// What the grid covers.
    pub padded: usize,
}

/// The device's copy of a batch, with all that is kept from pass to pass.
pub struct Staged {
    device: Arc<Device>,
    pub(super) limits: Limits,
    pub(super) masks: MaskStore<Mask>,
    outgoing: Pinned,
    batch: Memory<u32>,
    /// Laid out by `reads`.
    pub(super) results: Memory<u32>,
    incoming: Pinned,
    reads: Reads,
    pub(super) padded: Padded,
    pub(super) scratch: Scratch,
    pub(super) recordings: Recordings,
    /// What `sweep_memory` reads, from its first call on.
    pub(super) swept: Option<Memory<u8>>,
}

impl Staged {
    pub(super) fn new(device: &Arc<Device>, limits: &Limits) -> Result<Self> {
        let bytes = limits.rows * (size_of::<Row>() + size_of::<Tap>())
            + limits.reads * (size_of::<u32>() + size_of::<Choice>() + size_of::<Draw>() + size_of::<Subject>())
            + limits.spans * (size_of::<Span>() + size_of::<PageCopy>() + size_of::<Line>())
            + limits.spans * limits.vocabulary.div_ceil(32) * size_of::<u32>()
            + (limits.listed_pages + limits.subtree_ends) * size_of::<u32>();
        // Each list may need a word more to be aligned.
        let words = LISTS * (LIST_WORDS + 1) + bytes / size_of::<u32>();
        let results = |whole_head_reads: usize| {
            limits.reads * (1 + MOST_LOGPROB_WORDS) + limits.scores + whole_head_reads * limits.vocabulary
        };
        Ok(Self {
            device: device.clone(),
            limits: *limits,
            masks: MaskStore::new(),
            outgoing: Pinned::zeroed(device, words)?,
            batch: Memory::uninitialized(device, words)?,
            results: Memory::uninitialized(device, results(limits.whole_head_reads))?,
            incoming: Pinned::zeroed(device, results(limits.whole_head_reads.min(SCORE_LINES_AT_ONCE)))?,
            reads: Reads::default(),
            padded: Padded::default(),
            scratch: Scratch::new(device, limits)?,
            recordings: Recordings::default(),
            swept: None,
        })
    }

    pub(super) fn add_mask(&mut self, mask: &Bitmask) -> Result<MaskId> {
        let memory = Memory::from_slice(&self.device, mask.words())?;
        let (width, allowed) = (mask.width(), mask.count());
        Ok(self.masks.add(Mask { words: memory.address(), width, allowed, _memory: Some(memory) }))
    }

    /// Packs `batch` and queues its one copy to the device.
    ///
    /// # Safety
    /// The stream must be synchronised before this is called again or dropped.
    pub(super) unsafe fn stage(&mut self, batch: &Batch) -> Result<()> {
        // The batch's own masks come first, so that their addresses are known to the lists that name them.
        let mut used = LISTS * LIST_WORDS;
        self.masks.in_batch.clear();
        for mask in &batch.masks {
            let (words, width, allowed) = (self.batch.address_of(used), mask.width(), mask.count());
            self.masks.in_batch.push(Mask { words, width, allowed, _memory: None });
            used += mask.words().len();
        }
        self.reads = Reads::plan(batch, &self.masks)?;
        self.check_limits(batch)?;
        self.padded = Padded {
            rows: pad(batch.rows.len().max(8)),
            reads: pad(batch.reads.len()),
            whole_head_reads: pad(self.reads.whole_head.len()),
            allowed_rows_reads: pad(self.reads.allowed_rows.len()),
            // As many as there may be, so that a mix of sampled and greedy requests needs no graph of its own.
            draws: if self.reads.draws.is_empty() { 0 } else { pad(batch.reads.len()) },
            spans: pad(batch.spans.len()),
            copies: pad(batch.copies.len()),
            mask_width: self.reads.mask_width,
        };

        let mut packer = Packer { words: self.outgoing.words(), used: LISTS * LIST_WORDS };
        batch.masks.iter().for_each(|mask| packer.append(mask.words()));
        packer.put(List::Rows, batch.rows.iter().copied());
        packer.put(List::ReadRows, batch.reads.iter().map(|read| read.row));
        packer.put(List::WholeHead, self.reads.whole_head.iter().copied());
        packer.put(List::AllowedRows, self.reads.allowed_rows.iter().copied());
        packer.put(List::Draws, self.reads.draws.iter().copied());
        packer.put(List::Spans, batch.spans.iter().copied());
        packer.put(List::Pages, batch.pages.iter().copied());
        packer.put(List::SubtreeEnds, batch.subtree_ends.iter().copied());
        packer.put(List::Copies, batch.copies.iter().copied());
        packer.put(List::Taps, batch.taps.iter().copied());
        packer.put(List::Lines, batch.lines.iter().copied());
        packer.put(List::Subjects, batch.subjects.iter().copied());
        // SAFETY: only this function changes `outgoing`, and the caller synchronises before it runs again.
        unsafe { self.batch.start_write(&packer.words[..packer.used]) }
    }

    fn check_limits(&self, batch: &Batch) -> Result<()> {
        let limits = &self.limits;
        for (what, count, limit) in [
            ("rows", batch.rows.len(), limits.rows),
            ("spans", batch.spans.len(), limits.spans),
            ("page copies", batch.copies.len(), limits.spans),
            ("pages", batch.pages.len(), limits.listed_pages),
            ("subtree ends", batch.subtree_ends.len(), limits.subtree_ends),
            ("reads", batch.reads.len(), limits.reads),
            ("whole-head reads", self.reads.whole_head.len(), limits.whole_head_reads),
            ("scores", self.reads.sparse_scores, limits.scores),
            ("masks", batch.masks.len(), limits.spans),
            ("ids in a mask", batch.masks.iter().map(Bitmask::width).max().unwrap_or(0), limits.vocabulary),
        ] {
            ensure!(count <= limit, "a batch has {count} {what}, but its limit is {limit}");
        }
        Ok(())
    }

    /// Waits for the pass, and returns its picks with the number of bytes that they took to fetch.
    pub(super) fn fetch_picks(&mut self) -> Result<(Vec<Pick>, usize)> {
        let (words, incoming) = (self.reads.fetched_words, self.incoming.words());
        let mut results = Vec::with_capacity(words);
        while results.len() < words {
            let part = (words - results.len()).min(incoming.len());
            self.results.read(results.len(), &mut incoming[..part])?;
            results.extend_from_slice(&incoming[..part]);
        }
        Ok((self.reads.picks(&results), words * size_of::<u32>()))
    }

    pub(super) fn address(&self) -> Address {
        self.batch.address()
    }

    fn lines_in(&self, list: List, padded: usize) -> Lines {
        Lines { count: self.batch.address_of(list as usize * LIST_WORDS), padded }
    }

    pub(super) fn whole_head_lines(&self) -> Lines {
        self.lines_in(List::WholeHead, self.padded.whole_head_reads)
    }

    /// The lines of a buffer that must be of this extent, and large enough for any batch within the limits.
    pub(super) fn lines<T>(&self, buffer: &Buffer<T>, extent: Extent) -> Result<Lines> {
        let (lines, limit) = match extent {
            Extent::Rows => (self.lines_in(List::Rows, self.padded.rows), self.limits.rows),
            Extent::Reads => (self.lines_in(List::ReadRows, self.padded.reads), self.limits.reads),
            Extent::Spans => (self.lines_in(List::Spans, self.padded.spans), self.limits.spans),
        };
        ensure!(
            buffer.extent == extent && buffer.lines >= limit,
            "a buffer has room for {} {:?}, but its operation needs {limit} {extent:?}",
            buffer.lines,
            buffer.extent
        );
        Ok(lines)
    }

    /// The lines of an operation that makes a line of `output` from each of `input`.
    pub(super) fn lines_of<I, O>(&self, input: &Buffer<I>, output: &Buffer<O>) -> Result<Lines> {
        self.lines(input, output.extent).and(self.lines(output, output.extent))
    }
}

/// Lays lists end to end behind their headers.
struct Packer<'a> {
    words: &'a mut [u32],
    used: usize,
}

impl Packer<'_> {
    fn append(&mut self, words: &[u32]) {
        self.words[self.used..][..words.len()].copy_from_slice(words);
        self.used += words.len();
    }

    fn put<T: Pod>(&mut self, list: List, items: impl Iterator<Item = T>) {
        let (header, item_words) = (list as usize * LIST_WORDS, size_of::<T>() / size_of::<u32>());
        let start = self.used.next_multiple_of(align_of::<T>() / size_of::<u32>());
        self.used = start;
        items.for_each(|item| self.append(bytemuck::cast_slice(&[item])));
        self.words[header] = ((self.used - start) / item_words) as u32;
        self.words[header + 1] = ((start - header) * size_of::<u32>()) as u32;
    }
}
