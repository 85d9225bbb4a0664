//! What the head is asked, as the kernels take it, and where its answers lie.
//!
//! The results are a pick for each read, then the log-probabilities and scores that were asked for, with no gaps: that
//! much goes to the host. After them come the scores that only a draw reads.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};

use super::memory::{Address, Memory};
use super::{Cuda, Staged};
use crate::backend::mask_store::MaskStore;
use crate::backend::{self, Batch, Fault, Logprobs, MAX_LISTED, Pick, Scoring};

const NO_SCORES: u32 = u32::MAX;

/// The chosen token's, then an id and a log-probability for each listed one.
pub const MOST_LOGPROB_WORDS: usize = 1 + 2 * MAX_LISTED;

/// One masked argmax.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Choice {
    mask: Address,
    read: u32,
    first_score: u32,
}

/// A [`backend::Draw`], with the places of its scores and its answer.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Draw {
    choice: Choice,
    allowed: u32,
    first_logprob: u32,
    listed: u32,
    temperature: f32,
    top_k: u32,
    top_p: f32,
    random: u32,
    padding: u32,
}

/// A mask on the device.
pub struct Mask {
    pub words: Address,
    pub width: usize,
    pub allowed: usize,
    /// A mask that came with its batch lies in the batch's memory.
    pub _memory: Option<Memory<u32>>,
}

/// The reads of one batch.
#[derive(Default)]
pub struct Reads {
    pub whole_head: Vec<Choice>,
    pub allowed_rows: Vec<Choice>,
    pub draws: Vec<Draw>,
    pub mask_width: usize,
    /// What [`Limits::scores`](backend::Limits::scores) bounds.
    pub sparse_scores: usize,
    /// The results that go to the host.
    pub fetched_words: usize,
    /// For each read, its log-probabilities and its scores among those.
    fetched: Vec<[Range<usize>; 2]>,
}

impl Reads {
    pub fn plan(batch: &Batch, masks: &MaskStore<Mask>) -> Result<Self> {
        let masks = batch.reads.iter().map(|read| masks.get(read.mask)).collect::<Result<Vec<_>>>()?;
        let mut reads = Self { mask_width: masks.first().map_or(0, |mask| mask.width), ..Self::default() };
        ensure!(masks.iter().all(|mask| mask.width == reads.mask_width), "the masks of one batch differ in width");

        let mut used = batch.reads.len();
        for (index, (read, mask)) in batch.reads.iter().zip(&masks).enumerate() {
            let listed = batch.draw(index).and_then(|draw| draw.listed);
            let logprobs = listed.map_or(0, |listed| 1 + 2 * listed.min(MAX_LISTED).min(mask.allowed));
            let scores = if read.with_scores { mask.allowed } else { 0 };
            reads.fetched.push([take(&mut used, logprobs), take(&mut used, scores)]);
        }
        reads.fetched_words = used;

        for (index, (read, mask)) in batch.reads.iter().zip(masks).enumerate() {
            let ([logprobs, fetched_scores], draw) = (reads.fetched[index].clone(), batch.draw(index));
            let scores =
                if read.with_scores { Some(fetched_scores) } else { draw.map(|_| take(&mut used, mask.allowed)) };
            let first_score = scores.as_ref().map_or(NO_SCORES, |scores| scores.start as u32);
            let choice = Choice { mask: mask.words, read: index as u32, first_score };
            reads.draws.extend(draw.map(|draw| Draw::new(draw, choice, mask.allowed, logprobs)));
            if read.scoring == Scoring::WholeHead {
                reads.whole_head.push(choice);
            } else {
                reads.allowed_rows.push(choice);
                reads.sparse_scores += scores.map_or(0, |scores| scores.len());
            }
        }
        Ok(reads)
    }

    /// Takes the fetched results apart.
    pub fn picks(&self, results: &[u32]) -> Vec<Pick> {
        let pick = |(&id, [logprobs, scores]): (&u32, &[Range<usize>; 2])| {
            let id = Fault::check(id);
            let logprobs = results[logprobs.clone()].split_first().filter(|_| id.is_ok());
            let logprobs = logprobs.map(|(&chosen, top)| Logprobs {
                chosen: f32::from_bits(chosen),
                top: top.chunks(2).map(|pair| (pair[0], f32::from_bits(pair[1]))).collect(),
            });
            Pick { id, scores: bytemuck::cast_slice(&results[scores.clone()]).to_vec(), logprobs }
        };
        results.iter().zip(&self.fetched).map(pick).collect()
    }
}

impl Draw {
    fn new(draw: backend::Draw, choice: Choice, allowed: usize, logprobs: Range<usize>) -> Self {
        let backend::Draw { temperature, top_k, top_p, random, .. } = draw;
        let first_logprob = if logprobs.is_empty() { NO_SCORES } else { logprobs.start as u32 };
        let (allowed, listed) = (allowed as u32, logprobs.len() as u32 / 2);
        Self { choice, allowed, first_logprob, listed, temperature, top_k, top_p, random, padding: 0 }
    }
}

/// The next `words` of the results.
fn take(used: &mut usize, words: usize) -> Range<usize> {
    *used += words;
    *used - words..*used
}

impl Cuda {
    /// Follows the masked argmax, whose picks it replaces.
    pub(super) fn launch_draws(&self, batch: &Staged) -> Result<()> {
        let (grid, words) = ([batch.padded.draws, 1, 1], batch.padded.mask_width.div_ceil(32) as u32);
        // SAFETY: `stage` holds results to their limit, and the batch's masks to one width.
        unsafe { self.kernels.launch("draw", grid, &[&batch.address(), &batch.results.address(), &words]) }
    }
}
