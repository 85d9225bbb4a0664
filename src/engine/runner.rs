//! A model on a device, behind an interface that no longer names the back end.

use anyhow::{Context, Result};

use super::Capacity;
use crate::backend::{Batch, Bitmask, CacheShape, Description, Device, FittedOps, Launch, Limits, MaskId, Outcome};
use crate::model::{Config, Model, Probe, ProbePlan, Scratch, Weights};

const NO_PROBE: &str = "a step has taps, but the engine has no probe";

/// What a pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// The layers, for a batch without reads.
    Extend,
    /// The layers and the head.
    Read,
    /// [`Program::Read`] up to the head, for a batch whose masks are still being computed.
    AllButHead,
    /// The head, on what the last of those two left for it.
    HeadAlone,
    /// The tapped layers, and the fitted head if there is one. Last, because each probe takes the next number.
    Probe,
}

impl Program {
    pub fn replayed(self, timed: bool) -> Launch {
        Launch::Replay { program: self as u32, timed }
    }
}

pub trait Runner: Send {
    fn describe(&self) -> Description;
    fn add_mask(&mut self, mask: &Bitmask) -> Result<MaskId>;
    fn remove_mask(&mut self, mask: MaskId);
    fn run(&mut self, batch: &Batch, program: Program, launch: Launch) -> Result<Outcome>;
    fn set_probe(&mut self, plan: &ProbePlan, limits: &Limits) -> Result<()>;
    /// The probe's first `count` lines of features.
    fn lines(&self, count: usize) -> Result<Vec<Vec<f32>>>;
    /// See [`Backend::sweep_memory`](crate::backend::Backend::sweep_memory).
    fn sweep_memory(&mut self) -> Result<Option<f64>>;
}

pub(super) fn load(
    device: Device,
    config: &Config,
    weights: &dyn Weights,
    capacity: &Capacity,
) -> Result<Box<dyn Runner>> {
    Ok(match device {
        Device::Cpu(cpu) => Box::new(Loaded::new(cpu, config, weights, capacity)?),
        Device::Cuda(cuda) => Box::new(Loaded::new(cuda, config, weights, capacity)?),
    })
}

/// All the memory that passes use. Fields drop in order, so recorded graphs go first and the device last.
struct Loaded<B: FittedOps> {
    staged: B::Staged,
    probe: Option<Probe<B>>,
    /// Each probe has its own memory, so it must not replay the graphs of those before it.
    probes_set: u32,
    scratch: Scratch<B>,
    cache: B::Cache,
    model: Model<B>,
    backend: B,
}

impl<B: FittedOps> Loaded<B> {
    fn new(backend: B, config: &Config, weights: &dyn Weights, capacity: &Capacity) -> Result<Self> {
        Ok(Self {
            model: Model::load(&backend, config, weights, capacity.context)?,
            cache: backend.cache(&CacheShape { layers: config.layers, heads: config.heads, pages: capacity.pages })?,
            scratch: Scratch::new(&backend, config, &capacity.limits)?,
            staged: backend.staged(&capacity.limits)?,
            probe: None,
            probes_set: 0,
            backend,
        })
    }
}

impl<B: FittedOps> Runner for Loaded<B> {
    fn describe(&self) -> Description {
        self.backend.describe()
    }

    fn add_mask(&mut self, mask: &Bitmask) -> Result<MaskId> {
        self.backend.add_mask(&mut self.staged, mask)
    }

    fn remove_mask(&mut self, mask: MaskId) {
        self.backend.remove_mask(&mut self.staged, mask);
    }

    fn run(&mut self, batch: &Batch, program: Program, mut launch: Launch) -> Result<Outcome> {
        let Self { staged, probe, probes_set, scratch, cache, model, backend } = self;
        if let (Program::Probe, Launch::Replay { program, .. }) = (program, &mut launch) {
            *program += *probes_set;
        }
        backend.run(staged, batch, launch, &mut |batch| match program {
            Program::Extend => model.extend(backend, batch, cache, scratch),
            Program::Read => {
                model.extend(backend, batch, cache, scratch)?;
                model.read(backend, batch, scratch)
            }
            Program::AllButHead => {
                model.extend(backend, batch, cache, scratch)?;
                model.finish(backend, batch, scratch)
            }
            Program::HeadAlone => model.pick(backend, batch, scratch),
            Program::Probe => {
                let probe = probe.as_mut().context(NO_PROBE)?;
                model.tap(backend, batch, cache, scratch, probe)?;
                probe.read(backend, batch)
            }
        })
    }

    fn set_probe(&mut self, plan: &ProbePlan, limits: &Limits) -> Result<()> {
        // The old one goes first, so that the two are never in memory together.
        self.probe = None;
        self.probe = Some(Probe::new(&self.backend, plan, limits)?);
        self.probes_set += 1;
        Ok(())
    }

    fn lines(&self, count: usize) -> Result<Vec<Vec<f32>>> {
        self.probe.as_ref().context(NO_PROBE)?.download(&self.backend, count)
    }

    fn sweep_memory(&mut self) -> Result<Option<f64>> {
        self.backend.sweep_memory(&mut self.staged)
    }
}
