//! A batch's way to the device, in the layout of `kernels/batch.cuh`, and its picks' way back.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};

use super::device::Device;
use super::memory::{Address, Memory, Pinned};
use super::operations::Scratch;
use super::pass::Recordings;
use super::storage::Buffer;
use crate::backend::{
    Batch, Bitmask, Extent, Fault, Limits, Line, MaskId, PageCopy, Pick, Row, Scoring, Span, Subject, Tap,
};

/// The lists of the device's `Batch`, in the order of its fields.
#[derive(Clone, Copy)]
enum List {
    Rows,
    ReadRows,
    WholeHead,
    AllowedRows,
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

/// One masked argmax.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Choice {
    mask: Address,
    read: u32,
    first_score: u32,
}

const NO_SCORES: u32 = u32::MAX;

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

struct Mask {
    words: Memory<u32>,
    width: usize,
    allowed: usize,
}

/// The device's copy of a batch, with all that is kept from pass to pass.
pub struct Staged {
    device: Arc<Device>,
    pub(super) limits: Limits,
    masks: Vec<Mask>,
    outgoing: Pinned,
    batch: Memory<u32>,
    /// A pick for each read, then the scores that were asked for, with no gaps.
    pub(super) results: Memory<u32>,
    incoming: Pinned,
    /// For each read, how many scores come back.
    score_counts: Vec<usize>,
    pub(super) padded: Padded,
    pub(super) scratch: Scratch,
    pub(super) recordings: Recordings,
    /// What `sweep_memory` reads, from its first call on.
    pub(super) swept: Option<Memory<u8>>,
}

impl Staged {
    pub(super) fn new(device: &Arc<Device>, limits: &Limits) -> Result<Self> {
        let bytes = limits.rows * (size_of::<Row>() + size_of::<Tap>())
            + limits.reads * (size_of::<u32>() + size_of::<Choice>() + size_of::<Subject>())
            + limits.spans * (size_of::<Span>() + size_of::<PageCopy>() + size_of::<Line>())
            + (limits.listed_pages + limits.subtree_ends) * size_of::<u32>();
        // Each list may need a word more to be aligned.
        let words = LISTS * (LIST_WORDS + 1) + bytes / size_of::<u32>();
        let results = |whole_head_reads: usize| limits.reads + limits.scores + whole_head_reads * limits.vocabulary;
        Ok(Self {
            device: device.clone(),
            limits: *limits,
            masks: Vec::new(),
            outgoing: Pinned::zeroed(device, words)?,
            batch: Memory::uninitialized(device, words)?,
            results: Memory::uninitialized(device, results(limits.whole_head_reads))?,
            incoming: Pinned::zeroed(device, results(limits.whole_head_reads.min(SCORE_LINES_AT_ONCE)))?,
            score_counts: Vec::with_capacity(limits.reads),
            padded: Padded::default(),
            scratch: Scratch::new(device, limits)?,
            recordings: Recordings::default(),
            swept: None,
        })
    }

    pub(super) fn add_mask(&mut self, mask: &Bitmask) -> Result<MaskId> {
        let words = Memory::from_slice(&self.device, mask.words())?;
        self.masks.push(Mask { words, width: mask.width(), allowed: mask.count() });
        Ok(MaskId(self.masks.len() as u32 - 1))
    }

    /// Packs `batch` and queues its one copy to the device.
    ///
    /// # Safety
    /// The stream must be synchronised before this is called again or dropped.
    pub(super) unsafe fn stage(&mut self, batch: &Batch) -> Result<()> {
        let mask_width = self.count_scores(batch)?;
        let whole_head_reads = batch.reads.iter().filter(|read| read.scoring == Scoring::WholeHead).count();
        self.check_limits(batch, whole_head_reads)?;
        self.padded = Padded {
            rows: pad(batch.rows.len().max(8)),
            reads: pad(batch.reads.len()),
            whole_head_reads: pad(whole_head_reads),
            allowed_rows_reads: pad(batch.reads.len() - whole_head_reads),
            spans: pad(batch.spans.len()),
            copies: pad(batch.copies.len()),
            mask_width,
        };

        let choices = |scoring| {
            let (masks, mut next_score) = (&self.masks, batch.reads.len());
            (0..).zip(&batch.reads).zip(&self.score_counts).filter_map(move |((index, read), scores)| {
                let first_score = if read.with_scores { next_score as u32 } else { NO_SCORES };
                next_score += scores;
                let mask = masks[read.mask.0 as usize].words.address();
                (read.scoring == scoring).then_some(Choice { mask, read: index, first_score })
            })
        };
        let mut packer = Packer { words: self.outgoing.words(), used: LISTS * LIST_WORDS };
        packer.put(List::Rows, batch.rows.iter().copied());
        packer.put(List::ReadRows, batch.reads.iter().map(|read| read.row));
        packer.put(List::WholeHead, choices(Scoring::WholeHead));
        packer.put(List::AllowedRows, choices(Scoring::AllowedRows));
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

    /// Fills `score_counts`, and returns the width of the batch's masks.
    fn count_scores(&mut self, batch: &Batch) -> Result<usize> {
        self.score_counts.clear();
        let mut width = None;
        for read in &batch.reads {
            let mask = self.masks.get(read.mask.0 as usize).context("a read names a mask that was never added")?;
            ensure!(*width.get_or_insert(mask.width) == mask.width, "the masks of one batch differ in width");
            self.score_counts.push(if read.with_scores { mask.allowed } else { 0 });
        }
        Ok(width.unwrap_or(0))
    }

    fn check_limits(&self, batch: &Batch, whole_head_reads: usize) -> Result<()> {
        let reads = batch.reads.iter().zip(&self.score_counts);
        let scores = reads.filter(|(read, _)| read.scoring == Scoring::AllowedRows).map(|(_, count)| count).sum();
        let limits = &self.limits;
        for (what, count, limit) in [
            ("rows", batch.rows.len(), limits.rows),
            ("spans", batch.spans.len(), limits.spans),
            ("page copies", batch.copies.len(), limits.spans),
            ("pages", batch.pages.len(), limits.listed_pages),
            ("subtree ends", batch.subtree_ends.len(), limits.subtree_ends),
            ("reads", batch.reads.len(), limits.reads),
            ("whole-head reads", whole_head_reads, limits.whole_head_reads),
            ("scores", scores, limits.scores),
        ] {
            ensure!(count <= limit, "a batch has {count} {what}, but its limit is {limit}");
        }
        Ok(())
    }

    /// Waits for the pass, and returns its picks with the number of bytes that they took to fetch.
    pub(super) fn fetch_picks(&mut self) -> Result<(Vec<Pick>, usize)> {
        let reads = self.score_counts.len();
        let words = reads + self.score_counts.iter().sum::<usize>();
        let incoming = self.incoming.words();
        let mut fetched = 0..words.min(incoming.len());
        self.results.read(0, &mut incoming[..fetched.len()])?;

        let mut picks: Vec<_> =
            incoming[..reads].iter().map(|&id| Pick { id: Fault::check(id), scores: vec![] }).collect();
        let mut next = reads;
        for (pick, &count) in picks.iter_mut().zip(&self.score_counts) {
            while pick.scores.len() < count {
                if next == fetched.end {
                    fetched = next..words.min(next + incoming.len());
                    self.results.read(next, &mut incoming[..fetched.len()])?;
                }
                let taken = (count - pick.scores.len()).min(fetched.end - next);
                pick.scores.extend_from_slice(bytemuck::cast_slice(&incoming[next - fetched.start..][..taken]));
                next += taken;
            }
        }
        Ok((picks, words * size_of::<u32>()))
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
    fn put<T: Pod>(&mut self, list: List, items: impl Iterator<Item = T>) {
        let (header, item_words) = (list as usize * LIST_WORDS, size_of::<T>() / size_of::<u32>());
        let start = self.used.next_multiple_of(align_of::<T>() / size_of::<u32>());
        self.used = start;
        for item in items {
            self.words[self.used..][..item_words].copy_from_slice(bytemuck::cast_slice(&[item]));
            self.used += item_words;
        }
        self.words[header] = ((self.used - start) / item_words) as u32;
        self.words[header + 1] = ((start - header) * size_of::<u32>()) as u32;
    }
}
