//! Packs the steps of many sequences into one batch. A step that does not fit goes on in the next pass.

use super::cache::Page;
use super::step::SPARSE_TOKENS;
use super::{LateMask, Program, Question, Sequence, Step};
use crate::backend::{Batch, Bitmask, Limits, Line, MaskId, PAGE_SLOTS, Read, Row, Scoring, Span, Subject};

/// A step that is being computed, over one pass or several.
pub struct Work {
    pub(super) sequence: Sequence,
    pub(super) step: Step,
    rows_done: usize,
    questions_done: usize,
    /// Where a step with taps sums its features.
    pub(super) line: Option<Page>,
}

impl Work {
    pub(super) fn new(sequence: Sequence, step: Step) -> Self {
        Self { sequence, step, rows_done: 0, questions_done: 0, line: None }
    }

    /// The line of a finished step that wants its features, and no pick.
    pub(super) fn line_to_fetch(&self) -> Option<usize> {
        let line = self.line.as_ref().filter(|_| self.rows_left() == 0 && self.step.questions.is_empty())?;
        Some(line.number as usize)
    }

    pub(super) fn rows_left(&self) -> usize {
        self.step.rows() - self.rows_done
    }

    /// The next step follows this one's chain. Its tree is dropped, and those entries are written over.
    pub(super) fn go_on_with(&mut self, step: Step) {
        assert!(self.rows_left() == 0, "only a finished step can go on");
        self.sequence.drop_last(self.step.tree.len());
        (self.step, self.rows_done, self.questions_done) = (step, 0, 0);
    }

    pub(super) fn into_sequence(self) -> Sequence {
        self.sequence
    }

    fn questions_on_next_row(&self) -> &[Question] {
        let left = &self.step.questions[self.questions_done..];
        &left[..left.iter().take_while(|question| question.after == self.rows_done + 1).count()]
    }
}

pub struct Pass {
    batch: Batch,
    limits: Limits,
    whole_head_reads: usize,
    scores: usize,
    /// Each with the read that waits for it.
    pub(super) late_masks: Vec<(usize, LateMask)>,
}

impl Pass {
    pub fn new(limits: Limits) -> Self {
        Self { batch: Batch::default(), limits, whole_head_reads: 0, scores: 0, late_masks: Vec::new() }
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn program(&self) -> Program {
        match (self.batch.taps.is_empty(), self.batch.reads.is_empty()) {
            (false, _) => Program::Probe,
            (true, true) => Program::Extend,
            (true, false) => Program::Read,
        }
    }

    /// The batch with its late masks in place. A read whose mask turns out to be sparse scores only its allowed rows.
    pub(super) fn batch_with(&self, masks: Vec<Bitmask>) -> Batch {
        let (mut batch, mut scores) = (self.batch.clone(), self.scores);
        for (place, (&(read, _), mask)) in (0..).zip(self.late_masks.iter().zip(&masks)) {
            let (read, allowed) = (&mut batch.reads[read], mask.count());
            read.mask = MaskId::InBatch(place);
            if read.scoring == Scoring::WholeHead && allowed <= SPARSE_TOKENS && scores + allowed <= self.limits.scores
            {
                read.scoring = Scoring::AllowedRows;
                scores += allowed;
            }
        }
        Batch { masks, ..batch }
    }

    /// Takes as many of `work`'s rows as fit. Returns how many picks will answer them, or `None` if no row fits.
    pub fn add(&mut self, work: &mut Work) -> Option<usize> {
        let (first_row, first_read) = (self.batch.rows.len(), self.batch.reads.len());
        let first_entry = work.sequence.entries();
        let tree_start = first_entry - work.rows_done + work.step.chain.len();
        let other_program = first_row > 0 && self.batch.taps.is_empty() != work.line.is_none();
        if other_program || self.batch.spans.len() == self.limits.spans || !self.next_row_fits(work, tree_start) {
            return None;
        }
        let is_new = u32::from(work.rows_done == 0);
        self.batch.lines.extend(work.line.as_ref().map(|line| Line { index: line.number, is_new }));
        self.batch.copies.extend(work.sequence.take_copy());
        while self.next_row_fits(work, tree_start) {
            self.add_next_row(work, tree_start);
        }

        let entries = work.sequence.entries();
        self.batch.spans.push(Span {
            first_row: first_row as u32,
            rows: (entries - first_entry) as u32,
            first_entry: first_entry as u32,
            first_page: self.batch.pages.len() as u32,
            trunk: tree_start.min(entries) as u32,
            first_subtree_end: self.batch.subtree_ends.len() as u32,
        });
        self.batch.pages.extend(work.sequence.pages());
        let tree_so_far = &work.step.tree[..entries.saturating_sub(tree_start)];
        self.batch.subtree_ends.extend(tree_so_far.iter().map(|row| (tree_start + row.subtree_end) as u32));
        Some(self.batch.reads.len() - first_read)
    }

    /// Like [`Pass::add`], but takes at most `rows`.
    pub(super) fn add_at_most(&mut self, work: &mut Work, rows: usize) -> Option<usize> {
        let most_rows = self.limits.rows;
        self.limits.rows = most_rows.min(self.batch.rows.len() + rows);
        let picks = self.add(work);
        self.limits.rows = most_rows;
        picks
    }

    fn next_row_fits(&self, work: &Work, tree_start: usize) -> bool {
        let (batch, limits) = (&self.batch, &self.limits);
        let entries = work.sequence.entries() + 1;
        let questions = work.questions_on_next_row();
        let (whole_head_reads, scores) = cost_of(questions);
        work.rows_left() > 0
            && batch.rows.len() < limits.rows
            && batch.pages.len() + entries.div_ceil(PAGE_SLOTS) <= limits.listed_pages
            && batch.subtree_ends.len() + entries.saturating_sub(tree_start) <= limits.subtree_ends
            && batch.reads.len() + questions.len() <= limits.reads
            && self.whole_head_reads + whole_head_reads <= limits.whole_head_reads
            && self.scores + scores <= limits.scores
    }

    fn add_next_row(&mut self, work: &mut Work, tree_start: usize) {
        let row = self.batch.rows.len() as u32;
        let questions = work.questions_on_next_row();
        let (whole_head_reads, scores) = cost_of(questions);
        self.whole_head_reads += whole_head_reads;
        self.scores += scores;
        if let Some(mask) = work.step.late_mask.as_ref().filter(|_| work.questions_done == 0 && !questions.is_empty()) {
            self.late_masks.push((self.batch.reads.len(), mask.clone()));
        }
        self.batch.draws.extend(questions.iter().map(|question| question.draw));
        self.batch.reads.extend(questions.iter().map(|&Question { mask, scoring, with_scores, .. }| Read {
            row,
            mask: mask.id,
            scoring,
            with_scores,
        }));
        let asked = work.questions_done..work.questions_done + questions.len();
        work.questions_done = asked.end;
        if let Some(line) = &work.line {
            self.batch.taps.push(work.step.taps[work.rows_done]);
            self.batch.subjects.extend(asked.map(|field| Subject { line: line.number, field: field as u32 }));
        }

        let entry = work.sequence.entries();
        let (token, position) = match entry.checked_sub(tree_start).map(|index| work.step.tree[index]) {
            Some(branch) => (branch.token, tree_start + branch.depth),
            None => (work.step.chain[work.rows_done], entry),
        };
        self.batch.rows.push(Row { token, position: position as u32, slot: work.sequence.push(token) });
        work.rows_done += 1;
    }
}

/// What questions use of [`Limits::whole_head_reads`] and of [`Limits::scores`].
fn cost_of(questions: &[Question]) -> (usize, usize) {
    questions.iter().fold((0, 0), |(whole_head_reads, scores), question| match question.scoring {
        Scoring::WholeHead => (whole_head_reads + 1, scores),
        Scoring::AllowedRows if question.with_scores || question.draw.is_some() => {
            (whole_head_reads, scores + question.mask.allowed)
        }
        Scoring::AllowedRows => (whole_head_reads, scores),
    })
}
