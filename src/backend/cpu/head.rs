//! The head and the masked argmax. Bound by: memory bandwidth, for the panels that some read needs.

use anyhow::{Result, ensure};
use half::bf16;

use super::draw::Scores;
use super::memory::{Array, Buffer, Disjoint, Paging};
use super::pool::Pool;
use super::product::{Blocks, Sums, multiply, multiply_columns};
use super::simd::Simd;
use super::weight::{PANEL, Weight};
use crate::backend::mask_store::MaskStore;
use crate::backend::{Batch, Bitmask, Draw, Fault, Limits, MaskId, Pick, Read, Scoring};

/// The masks, and room for the scores of a pass.
pub struct Picker {
    masks: MaskStore<Mask>,
    /// One for each read.
    draws: Vec<Option<Draw>>,
    /// Read after read: the sums of every panel of the head, or of the mask's panels only.
    sums: Array<Sums>,
    /// Where each read's sums start.
    starts: Vec<usize>,
    /// The reads that score the whole head, and their inputs side by side.
    whole_reads: Vec<usize>,
    whole_inputs: Vec<bf16>,
    /// For the other reads, each panel to score: the read, and the panel's place in its mask.
    sparse_panels: Vec<(usize, usize)>,
}

struct Mask {
    /// Those in which it allows something.
    panels: Vec<Allowed>,
    width: usize,
}

#[derive(Clone, Copy)]
struct Allowed {
    panel: usize,
    columns: u64,
}

impl Picker {
    pub fn new(limits: &Limits) -> Result<Self> {
        Ok(Self {
            masks: MaskStore::new(),
            draws: Vec::new(),
            sums: Array::zeroed(limits.reads * limits.vocabulary.div_ceil(PANEL), Paging::Small)?,
            starts: Vec::new(),
            whole_reads: Vec::new(),
            whole_inputs: Vec::new(),
            sparse_panels: Vec::new(),
        })
    }

    pub fn add_mask(&mut self, mask: &Bitmask) -> MaskId {
        self.masks.add(Mask::new(mask))
    }

    pub fn remove_mask(&mut self, mask: MaskId) {
        self.masks.remove(mask);
    }

    /// Takes a batch's own masks and its draws.
    pub fn stage(&mut self, batch: &Batch) {
        self.masks.in_batch = batch.masks.iter().map(Mask::new).collect();
        self.draws = (0..batch.reads.len()).map(|read| batch.draw(read)).collect();
    }

    pub fn check_masks(&self, reads: &[Read], head_rows: usize) -> Result<()> {
        for read in reads {
            let width = self.masks.get(read.mask)?.width;
            ensure!(width == head_rows, "a mask covers {width} ids, but the head has {head_rows} rows");
        }
        Ok(())
    }

    pub fn pick<S: Simd>(
        &mut self,
        simd: S,
        pool: &Pool,
        normed: &Buffer<bf16>,
        head: &Weight,
        reads: &[Read],
    ) -> Vec<Pick> {
        self.plan(normed, head, reads);
        self.score(simd, pool, normed, head, reads);

        let mut picks = vec![Pick { id: Err(Fault::EmptyMask), scores: Vec::new(), logprobs: None }; reads.len()];
        let places = Disjoint::new(&mut picks);
        pool.split(reads.len(), 4, |claimed| {
            // SAFETY: each read is claimed once.
            for (index, pick) in claimed.clone().zip(unsafe { places.part(claimed) }) {
                *pick = self.choose(&reads[index], self.draws[index], &self.sums[self.starts[index]..]);
            }
        });
        picks
    }

    fn mask(&self, read: &Read) -> &[Allowed] {
        self.masks.panels(read)
    }

    fn plan(&mut self, normed: &Buffer<bf16>, head: &Weight, reads: &[Read]) {
        self.starts.clear();
        self.whole_reads.clear();
        self.whole_inputs.clear();
        self.sparse_panels.clear();
        let mut start = 0;
        for (index, read) in reads.iter().enumerate() {
            self.starts.push(start);
            start += match read.scoring {
                Scoring::WholeHead => {
                    self.whole_reads.push(index);
                    self.whole_inputs.extend_from_slice(normed.line(index));
                    head.panels()
                }
                Scoring::AllowedRows => {
                    let panels = self.mask(read).len();
                    self.sparse_panels.extend((0..panels).map(|place| (index, place)));
                    panels
                }
            };
        }
    }

    fn score<S: Simd>(&mut self, simd: S, pool: &Pool, normed: &Buffer<bf16>, head: &Weight, reads: &[Read]) {
        let sums = Disjoint::new(&mut self.sums);
        let keep = |read: usize, place: usize, scores: &[f32]| {
            let index = self.starts[read] + place;
            // SAFETY: each panel of each read is scored once, and the reads' ranges are apart.
            unsafe { sums.part(index..index + 1)[0].copy_from_slice(scores) };
        };
        let blocks = Blocks { count: head.panels(), panels_each: 1, panel: |block, _| head.panel(block) };
        multiply(simd, pool, &self.whole_inputs, blocks, |panel, row, scores| {
            keep(self.whole_reads[row], panel, scores)
        });
        pool.split(self.sparse_panels.len(), 1, |claimed| {
            let (read, place) = self.sparse_panels[claimed.start];
            let Allowed { panel, columns } = self.masks.panels(&reads[read])[place];
            keep(read, place, &multiply_columns(simd, normed.line(read), head.panel(panel), columns));
        });
    }

    pub fn is_empty(&self, read: &Read) -> bool {
        self.mask(read).is_empty()
    }

    /// The ids that a read's mask allows, lowest first.
    pub fn allowed(&self, read: &Read) -> impl Iterator<Item = usize> {
        self.mask(read).iter().flat_map(|allowed| allowed.columns().map(|column| allowed.panel * PANEL + column))
    }

    fn choose(&self, read: &Read, draw: Option<Draw>, sums: &[Sums]) -> Pick {
        let keeps_scores = read.with_scores || draw.is_some();
        let mut best = Best::new(self.is_empty(read), keeps_scores);
        for (place, allowed) in self.mask(read).iter().enumerate() {
            let sums = &sums[if read.scoring == Scoring::WholeHead { allowed.panel } else { place }];
            // Nearly every panel of a dense mask ends at this test, which is vectorised. A NaN fails it.
            if !keeps_scores && sums.iter().fold(true, |all, &sum| all & (sum <= best.score)) {
                continue;
            }
            allowed.columns().for_each(|column| best.consider(allowed.panel * PANEL + column, sums[column]));
        }
        let mut pick = best.pick();
        if let Some(draw) = draw.filter(|_| pick.id.is_ok()) {
            let (scores, id_at) = (Scores::new(&pick.scores), |rank| self.id_at(read, rank));
            let chosen = scores.draw(&draw);
            pick.id = Ok(id_at(chosen));
            pick.logprobs = draw.listed.map(|listed| scores.logprobs(chosen, listed, id_at));
        }
        Pick { scores: if read.with_scores { pick.scores } else { Vec::new() }, ..pick }
    }

    /// The allowed id that has `rank` others below it.
    fn id_at(&self, read: &Read, mut rank: usize) -> u32 {
        for allowed in self.mask(read) {
            match rank.checked_sub(allowed.columns.count_ones() as usize) {
                Some(left) => rank = left,
                None => return (allowed.panel * PANEL + allowed.columns().nth(rank).expect("it was counted")) as u32,
            }
        }
        unreachable!("a rank is below the number of allowed ids")
    }
}

impl MaskStore<Mask> {
    fn panels(&self, read: &Read) -> &[Allowed] {
        &self.get(read.mask).expect("masks are checked before a pick").panels
    }
}

impl Mask {
    fn new(mask: &Bitmask) -> Self {
        let panels = mask.words().chunks(PANEL / 32).enumerate().map(|(panel, words)| {
            let columns = words.iter().rev().fold(0, |high, &word| high << 32 | u64::from(word));
            Allowed { panel, columns }
        });
        Self { panels: panels.filter(|allowed| allowed.columns != 0).collect(), width: mask.width() }
    }
}

impl Allowed {
    fn columns(self) -> impl Iterator<Item = usize> {
        let nonzero = |bits: u64| (bits != 0).then_some(bits);
        std::iter::successors(nonzero(self.columns), move |bits| nonzero(bits & (bits - 1)))
            .map(|bits| bits.trailing_zeros() as usize)
    }
}

/// An argmax under way, over ids that come lowest first.
pub struct Best {
    id: Result<u32, Fault>,
    score: f32,
    spoiled: bool,
    /// Every score so far, if they are wanted.
    scores: Option<Vec<f32>>,
}

impl Best {
    pub fn new(mask_is_empty: bool, with_scores: bool) -> Self {
        let id = Err(if mask_is_empty { Fault::EmptyMask } else { Fault::NoFiniteScore });
        Self { id, score: f32::NEG_INFINITY, spoiled: false, scores: with_scores.then(Vec::new) }
    }

    pub fn consider(&mut self, id: usize, score: f32) {
        self.spoiled |= score.is_nan() || score == f32::INFINITY;
        if score > self.score {
            (self.score, self.id) = (score, Ok(id as u32));
        }
        if let Some(scores) = &mut self.scores {
            scores.push(score);
        }
    }

    pub fn pick(self) -> Pick {
        let id = if self.spoiled { Err(Fault::NanOrPositiveInfinity) } else { self.id };
        Pick { id, scores: self.scores.unwrap_or_default(), logprobs: None }
    }
}
