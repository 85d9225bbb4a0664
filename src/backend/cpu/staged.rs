//! The state of a pass: its batch, its picks and its timings.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::head::Picker;
use super::memory::Array;
use crate::backend::{Batch, Extent, Launch, Limits, Op, Outcome, Pick};

pub struct Staged {
    pub(super) limits: Limits,
    pub(super) batch: Batch,
    pub(super) picker: Picker,
    pub(super) picks: Vec<Pick>,
    pub(super) timer: Timer,
    /// What a sweep of memory reads, made on first use.
    pub(super) ballast: Option<Array<f32>>,
}

impl Staged {
    pub(super) fn new(limits: &Limits) -> Result<Self> {
        Ok(Self {
            limits: *limits,
            batch: Batch::default(),
            picker: Picker::new(limits)?,
            picks: Vec::new(),
            timer: Timer::default(),
            ballast: None,
        })
    }

    /// How many lines of a buffer the batch uses.
    pub(super) fn lines(&self, extent: Extent) -> usize {
        match extent {
            Extent::Rows => self.batch.rows.len(),
            Extent::Reads => self.batch.reads.len(),
            Extent::Spans => self.batch.spans.len(),
        }
    }

    pub(super) fn run(
        &mut self,
        batch: &Batch,
        launch: Launch,
        pass: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<Outcome> {
        let (rows, reads) = (batch.rows.len(), batch.reads.len());
        ensure!(
            rows <= self.limits.rows && reads <= self.limits.reads,
            "a batch has {rows} rows and {reads} reads, but the limits are {} and {}; split it",
            self.limits.rows,
            self.limits.reads
        );
        let start = Instant::now();
        self.batch.clone_from(batch);
        self.picker.stage(batch);
        self.picks.clear();
        self.timer = Timer((launch == Launch::TimeEachOp).then(RefCell::default));
        pass(self)?;

        let picks = std::mem::take(&mut self.picks);
        Ok(Outcome {
            host_bytes: picks.iter().map(size_of_pick).sum(),
            picks,
            device_time: matches!(launch, Launch::Replay { timed: true, .. }).then(|| start.elapsed()),
            op_times: self.timer.0.take().unwrap_or_default().into_inner(),
        })
    }
}

fn size_of_pick(Pick { scores, logprobs, .. }: &Pick) -> usize {
    let logprobs = logprobs.as_ref().map_or(0, |logprobs| size_of::<f32>() + size_of_val(&*logprobs.top));
    size_of::<u32>() + size_of_val(&**scores) + logprobs
}

/// Keeps the time of each operation, in a pass that asks for that.
#[derive(Default)]
pub struct Timer(Option<RefCell<Vec<(Op, Duration)>>>);

impl Timer {
    pub fn time(&self, op: Op, work: impl FnOnce()) -> Result<()> {
        let start = self.0.as_ref().map(|times| (times, Instant::now()));
        work();
        if let Some((times, start)) = start {
            times.borrow_mut().push((op, start.elapsed()));
        }
        Ok(())
    }
}
