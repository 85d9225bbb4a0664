//! One pass: one copy to the device, its launches or one graph, one copy back, and one wait.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use cudarc::driver::sys::{self, CUevent_flags, CUevent_record_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaEvent, CudaGraph};

use super::device::{Device, Explained};
use super::memory::Memory;
use super::staged::Padded;
use super::{Cuda, Staged};
use crate::backend::{Batch, Launch, Op, Outcome};

type Pass<'a> = &'a mut dyn FnMut(&mut Staged) -> Result<()>;

/// A pass as a graph.
struct Recording {
    graph: CudaGraph,
    picks: bool,
}

// SAFETY: a graph must not be used by two threads at once, and this is not `Sync`. It may move between them.
unsafe impl Send for Recording {}

#[derive(Default)]
pub struct Recordings {
    by_program: HashMap<(u32, Padded), Recording>,
    /// Whether the pass under way has called `pick`.
    pub picks: bool,
}

/// Events, which the device stamps with its clock when its work reaches them.
#[derive(Default)]
pub struct Stopwatch {
    events: Vec<CudaEvent>,
    marks: usize,
    /// While each operation is timed, the one that ends at each mark after the first.
    ops: Option<Vec<Op>>,
}

impl Stopwatch {
    fn restart(&mut self, device: &Device, each_op: bool) -> Result<()> {
        (self.marks, self.ops) = (0, each_op.then(Vec::new));
        self.mark(device)
    }

    fn mark(&mut self, device: &Device) -> Result<()> {
        if self.marks == self.events.len() {
            self.events.push(device.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).explained()?);
        }
        let event = &self.events[self.marks];
        self.marks += 1;
        if self.ops.is_none() {
            return event.record(&device.stream).explained();
        }
        // Operations are timed inside a graph, where only an external event is stamped.
        let external = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        // SAFETY: the event and the stream are alive and of one context.
        unsafe { sys::cuEventRecordWithFlags(event.cu_event(), device.stream.cu_stream(), external) }
            .result()
            .explained()
    }

    /// The times between marks, once the stream is idle; none on a device that keeps no time.
    fn laps(&self, device: &Device) -> Result<Vec<Duration>> {
        let marks = if device.description.keeps_time { self.marks } else { 0 };
        let milliseconds = self.events[..marks].array_windows().map(|[start, end]| start.elapsed_ms(end).explained());
        milliseconds.map(|lap| Ok(Duration::from_secs_f32(lap?.max(0.0) / 1e3))).collect()
    }
}

impl Cuda {
    pub(super) fn run_pass(&self, staged: &mut Staged, batch: &Batch, launch: Launch, pass: Pass) -> Result<Outcome> {
        // SAFETY: every path below synchronises.
        let outcome = unsafe { staged.stage(batch) }.and_then(|()| self.execute(staged, launch, pass));
        if outcome.is_err() {
            self.stopwatch.borrow_mut().ops = None;
            // The first error is the one to report.
            let _ = self.device.synchronize();
        }
        outcome
    }

    fn execute(&self, staged: &mut Staged, launch: Launch, pass: Pass) -> Result<Outcome> {
        staged.recordings.picks = false;
        match launch {
            Launch::Direct => {
                pass(staged)?;
                self.finish(staged)
            }
            Launch::Replay { program, timed } => self.replay(staged, program, timed, pass),
            Launch::TimeEachOp => self.time_each_op(staged, pass),
        }
    }

    fn replay(&self, staged: &mut Staged, program: u32, timed: bool, pass: Pass) -> Result<Outcome> {
        let key = (program, staged.padded);
        if staged.padded.is_worth_replaying() && !staged.recordings.by_program.contains_key(&key) {
            let recording = self.record(staged, pass)?;
            staged.recordings.by_program.insert(key, recording);
        }
        let mut queue = || match staged.recordings.by_program.get(&key) {
            Some(recording) => {
                staged.recordings.picks = recording.picks;
                recording.graph.launch().explained()
            }
            None => pass(staged),
        };
        if !timed {
            queue()?;
            return self.finish(staged);
        }
        self.between_marks(queue)?;
        let outcome = self.finish(staged)?;
        Ok(Outcome { device_time: self.stopwatch.borrow_mut().laps(&self.device)?.pop(), ..outcome })
    }

    /// The host takes longer to launch a small kernel than the device takes to run it. So the operations and the
    /// marks between them go into a graph that is used once, and no time includes a wait for the host.
    fn time_each_op(&self, staged: &mut Staged, pass: Pass) -> Result<Outcome> {
        let recording = self.record(staged, &mut |staged| {
            self.stopwatch.borrow_mut().restart(&self.device, true)?;
            pass(staged)
        })?;
        recording.graph.launch().explained()?;
        let outcome = self.finish(staged)?;
        let mut stopwatch = self.stopwatch.borrow_mut();
        let ops = stopwatch.ops.take().into_iter().flatten();
        Ok(Outcome { op_times: ops.zip(stopwatch.laps(&self.device)?).collect(), ..outcome })
    }

    /// Turns the launches of `pass` into a graph, and runs none of them.
    fn record(&self, staged: &mut Staged, pass: Pass) -> Result<Recording> {
        let stream = &self.device.stream;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).explained()?;
        let recorded = pass(staged);
        // Even after an error the capture must end, or the stream would take no more work.
        let graph = stream.end_capture(CUgraphInstantiate_flags(0));
        recorded?;
        let graph = graph.explained()?.context("the CUDA driver recorded no graph; update the driver")?;
        // Otherwise the first launch would do this, inside whatever is being timed.
        graph.upload().explained()?;
        Ok(Recording { graph, picks: staged.recordings.picks })
    }

    fn finish(&self, staged: &mut Staged) -> Result<Outcome> {
        if !staged.recordings.picks || staged.padded.reads == 0 {
            return self.device.synchronize().map(|()| Outcome::default());
        }
        let (picks, host_bytes) = staged.fetch_picks()?;
        Ok(Outcome { picks, host_bytes, ..Outcome::default() })
    }

    fn between_marks(&self, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stopwatch.borrow_mut().restart(&self.device, false)?;
        queue()?;
        self.stopwatch.borrow_mut().mark(&self.device)
    }

    /// Ends an operation whose launches have been queued.
    pub(super) fn end(&self, op: Op) -> Result<()> {
        let mut stopwatch = self.stopwatch.borrow_mut();
        let Some(ops) = &mut stopwatch.ops else { return Ok(()) };
        ops.push(op);
        stopwatch.mark(&self.device)
    }

    /// Reads through a block of memory many times the size of L2, and returns the bytes read a second.
    pub(super) fn sweep(&self, staged: &mut Staged) -> Result<Option<f64>> {
        const BLOCK_BYTES: usize = 16 << 10;
        // Long enough that a launch's start and end hardly count. Without a clock nothing is measured: one block.
        let wanted = (8 * self.device.l2_bytes).max(512 << 20);
        let blocks = if self.device.description.keeps_time { wanted / BLOCK_BYTES } else { 1 };
        let zeros = match &mut staged.swept {
            Some(zeros) => zeros,
            none => none.insert(Memory::zeroed(&self.device, blocks * BLOCK_BYTES)?),
        };
        // SAFETY: `zeros` has that many blocks.
        self.between_marks(|| unsafe { self.kernels.launch("sweep", [blocks, 1, 1], &[&zeros.address()]) })?;
        self.device.synchronize()?;
        Ok(self.stopwatch.borrow_mut().laps(&self.device)?.pop().map(|time| zeros.len() as f64 / time.as_secs_f64()))
    }
}
