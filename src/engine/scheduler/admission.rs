//! Who gets the cache's pages. A request takes those of one step at a time, since most answers end far short of their
//! limit. Kept prefixes give way to any request.

use std::collections::HashSet;

use super::{Job, Running, Scheduler, Waiting};
use crate::backend::PAGE_SLOTS;
use crate::engine::decode::Finish;
use crate::engine::prefixes::common_length;
use crate::engine::{CACHE_FULL, Work};

/// The fewest entries taken after a prompt: room for a short answer, which then never waits for pages.
const ENTRIES_AHEAD: usize = 32;

/// A request waits for another to compute their common start, if that saves it this many rows.
const WORTH_WAITING_FOR: usize = 32;

/// A long request beside another leaves one page in this many to short ones.
const PAGES_FOR_EACH_LEFT: usize = 8;

impl<Tag> Scheduler<'_, Tag> {
    /// Starts waiting requests, in order, while there are places and pages.
    pub(super) fn admit(&mut self) {
        let (mut index, mut long_one_waits) = (0, false);
        while self.running.len() < self.most_running
            && let Some(Waiting { job, step }) = self.waiting.get(index)
        {
            let reusable = self.reusable(job);
            let is_long = job.prompt.len() - reusable + step.rows() > self.engine.capacity.limits.rows;
            if (is_long && long_one_waits) || self.is_being_computed(job, reusable + WORTH_WAITING_FOR) {
                index += 1;
                continue;
            }
            let next = self.waiting.remove(index).expect("it was just looked at");
            let rows = self.engine.capacity.limits.rows;
            let holds_much = |other: &Running<Tag>| other.is_long || other.work.sequence.entries() > rows;
            let beside_long = is_long && self.running.iter().any(holds_much);
            let pages_to_leave = if beside_long { self.engine.capacity.pages / PAGES_FOR_EACH_LEFT } else { 0 };
            let Some(next) = self.start(next, is_long, pages_to_leave) else { continue };
            if self.running.is_empty() {
                self.finish(next.job, Finish::Error(CACHE_FULL.into()));
                continue;
            }
            self.waiting.insert(index, next);
            // Short requests overtake one that waits for another long one, and no other, so each gets its turn.
            if !beside_long {
                return;
            }
            (index, long_one_waits) = (index + 1, true);
        }
    }

    /// How much of a prompt a kept prefix holds. Its last token is always computed, for the head to read.
    pub(super) fn reusable(&self, job: &Job<Tag>) -> usize {
        if job.shares_prefixes { self.prefixes.longest(&job.prompt[..job.prompt.len() - 1]) } else { 0 }
    }

    /// Whether a running request is about to leave the first `tokens` of this prompt among the kept prefixes.
    fn is_being_computed(&self, job: &Job<Tag>, tokens: usize) -> bool {
        let computes_them = |other: &Running<Tag>| {
            other.job.shares_prefixes
                && other.work.sequence.entries() < tokens
                && common_length(&other.job.prompt, &job.prompt) >= tokens
        };
        job.shares_prefixes && self.running.iter().any(computes_them)
    }

    /// Gives the request back if there is no room for it yet.
    fn start(&mut self, mut next: Waiting<Tag>, is_long: bool, pages_to_leave: usize) -> Option<Waiting<Tag>> {
        let Waiting { job, step } = &mut next;
        let wants_line = !step.taps.is_empty();
        let line = wants_line.then(|| self.engine.lines.take()).flatten();
        if wants_line && line.is_none() {
            return Some(next);
        }
        let reused = self.reusable(job);
        let prefix = if reused > 0 { self.prefixes.take(&job.prompt[..reused]) } else { job.prefix.clone() };
        let entries = job.prompt.len() - reused + step.rows().max(ENTRIES_AHEAD);
        let own_pages = (prefix.entries() % PAGE_SLOTS + entries).div_ceil(PAGE_SLOTS);
        if !self.free(own_pages + pages_to_leave) {
            return Some(next);
        }
        let sequence = self.engine.pool.fork(&prefix, entries).expect("its pages are free");
        if job.answer.passes == 0 {
            job.answer.cached = prefix.entries();
        }
        let mut work = Work::new(sequence, next.step.after_prompt(&next.job.prompt[reused..]));
        work.line = line;
        self.running.push(Running { job: next.job, work, picks: Vec::new(), is_long });
        None
    }

    /// Drops kept prefixes until this many pages are free, unless running requests hold too many for that to help.
    fn free(&mut self, pages: usize) -> bool {
        let pool = &self.engine.pool;
        if pool.free_pages() < pages {
            let held: HashSet<u32> = self.running.iter().flat_map(|running| running.work.sequence.held()).collect();
            let can_help = held.len() + pages <= self.engine.capacity.pages;
            while can_help && pool.free_pages() < pages && self.prefixes.drop_oldest() {}
        }
        pool.free_pages() >= pages
    }

    /// Finds the pages for a request's new step. If others hold them all, it gives up its own and waits, first in
    /// line, to compute its tokens again.
    pub(super) fn grow(&mut self, mut running: Running<Tag>) -> Option<Running<Tag>> {
        let rows = running.work.rows_left();
        while !self.engine.pool.grow(&mut running.work.sequence, rows) {
            if !self.prefixes.drop_oldest() {
                let Running { mut job, work, .. } = running;
                job.prompt = work.sequence.tokens()[job.prefix.entries()..].to_vec();
                self.waiting.push_front(Waiting { job, step: work.step });
                return None;
            }
        }
        Some(running)
    }
}
