//! A context's objects and queues. Queued work runs only when the host waits for it, so a missing wait shows.

use std::collections::{BTreeMap, VecDeque};

use cudarc::driver::sys::CUresult::{self, *};

use super::modules::Function;
use super::streams::Marker;
use super::work::Work;
use super::{Handle, Outcome, report};
use crate::log::Event;
use crate::machine::Machine;
use crate::settings::SETTINGS;

pub struct Context {
    pub machine: Machine,
    pub allocated_bytes: usize,
    /// As on a card, every call returns this once it is set.
    pub failure: Option<CUresult>,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Marker>,
    pub graphs: BTreeMap<Handle, Vec<Work>>,
    pub functions: BTreeMap<Handle, Function>,
    last_handle: Handle,
    synchronizations: u64,
}

#[derive(Default)]
pub struct Stream {
    queue: VecDeque<Work>,
    finished: usize,
    pub capture: Option<Capture>,
}

impl Stream {
    /// The end of what it has been given so far.
    fn end(&self, handle: Handle) -> Position {
        Position { stream: handle, finished: self.finished + self.queue.len() }
    }
}

#[derive(Default)]
pub struct Capture {
    pub work: Vec<Work>,
    /// A forbidden call was made during it.
    pub spoilt: bool,
}

/// The moment when a stream has finished so many pieces of work.
#[derive(Clone, Copy)]
pub struct Position {
    stream: Handle,
    finished: usize,
}

pub fn find<T>(objects: &mut BTreeMap<Handle, T>, handle: Handle) -> Outcome<&mut T> {
    objects.get_mut(&handle).ok_or_else(|| report(CUDA_ERROR_INVALID_HANDLE, "use of a handle that does not exist"))
}

impl Context {
    pub fn new(handle: Handle) -> Self {
        Self {
            machine: Machine::new(),
            allocated_bytes: 0,
            failure: None,
            streams: BTreeMap::from([(0, Stream::default())]),
            events: BTreeMap::new(),
            graphs: BTreeMap::new(),
            functions: BTreeMap::new(),
            last_handle: handle,
            synchronizations: 0,
        }
    }

    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    /// Fails the context for good.
    pub fn fail(&mut self, problem: &str) -> CUresult {
        *self.failure.insert(report(CUDA_ERROR_LAUNCH_FAILED, problem))
    }

    pub fn forbid_during_capture(&mut self, call: &str) -> Outcome {
        let Some(capture) = self.streams.values_mut().find_map(|stream| stream.capture.as_mut()) else { return Ok(()) };
        capture.spoilt = true;
        Err(report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, &format!("forbidden during capture: {call}")))
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Outcome {
        let stream = find(&mut self.streams, stream)?;
        match &mut stream.capture {
            Some(capture) => capture.work.push(work),
            None => stream.queue.push_back(work),
        }
        Ok(())
    }

    pub fn end_of(&mut self, stream: Handle) -> Outcome<Position> {
        Ok(find(&mut self.streams, stream)?.end(stream))
    }

    pub fn ends(&self) -> Vec<Position> {
        self.streams.iter().map(|(&handle, stream)| stream.end(handle)).collect()
    }

    pub fn has_reached(&self, position: Position) -> bool {
        self.streams.get(&position.stream).is_none_or(|stream| stream.finished >= position.finished)
    }

    pub fn run_to(&mut self, position: Position) -> Outcome {
        while !self.has_reached(position) {
            let stream = find(&mut self.streams, position.stream)?;
            let work = stream.queue.pop_front().expect("a position lies within its stream's queue");
            stream.finished += 1;
            if let Work::Wait(other) = work {
                self.run_to(other)?;
            }
            work.run(&mut self.machine).map_err(|problem| self.fail(&problem))?;
        }
        Ok(())
    }

    /// The host waits.
    pub fn synchronize(&mut self, positions: &[Position]) -> Outcome {
        self.forbid_during_capture("a synchronisation")?;
        if SETTINGS.lost_after == Some(self.synchronizations) {
            return Err(*self.failure.insert(CUDA_ERROR_LAUNCH_FAILED));
        }
        self.synchronizations += 1;
        positions.iter().try_for_each(|&position| self.run_to(position))?;
        Event::Synchronize.record();
        Ok(())
    }

    pub fn synchronize_stream(&mut self, stream: Handle) -> Outcome {
        let end = self.end_of(stream)?;
        self.synchronize(&[end])
    }

    pub fn synchronize_all(&mut self) -> Outcome {
        self.synchronize(&self.ends())
    }
}
