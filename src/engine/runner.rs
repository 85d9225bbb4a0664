//! A model on a device, behind an interface that no longer names the back end.

use anyhow::Result;

use super::Capacity;
use crate::backend::{Backend, Batch, Bitmask, CacheShape, Description, Device, Launch, MaskId, Outcome};
use crate::model::{Config, Model, Scratch, Weights};

/// What a pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// The layers, for a batch without reads.
    Extend,
    /// The layers and the head.
    Read,
    /// The head again, on what the last [`Program::Read`] left for it. For profiles.
    HeadAlone,
}

impl Program {
    pub fn replayed(self, timed: bool) -> Launch {
        Launch::Replay { program: self as u32, timed }
    }
}

pub trait Runner: Send {
    fn describe(&self) -> Description;
    fn add_mask(&mut self, mask: &Bitmask) -> Result<MaskId>;
    fn run(&mut self, batch: &Batch, program: Program, launch: Launch) -> Result<Outcome>;
    /// See [`Backend::sweep_memory`].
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
struct Loaded<B: Backend> {
    staged: B::Staged,
    scratch: Scratch<B>,
    cache: B::Cache,
    model: Model<B>,
    backend: B,
}

impl<B: Backend> Loaded<B> {
    fn new(backend: B, config: &Config, weights: &dyn Weights, capacity: &Capacity) -> Result<Self> {
        Ok(Self {
            model: Model::load(&backend, config, weights, capacity.context)?,
            cache: backend.cache(&CacheShape { layers: config.layers, heads: config.heads, pages: capacity.pages })?,
            scratch: Scratch::new(&backend, config, &capacity.limits)?,
            staged: backend.staged(&capacity.limits)?,
            backend,
        })
    }
}

impl<B: Backend> Runner for Loaded<B> {
    fn describe(&self) -> Description {
        self.backend.describe()
    }

    fn add_mask(&mut self, mask: &Bitmask) -> Result<MaskId> {
        self.backend.add_mask(&mut self.staged, mask)
    }

    fn run(&mut self, batch: &Batch, program: Program, launch: Launch) -> Result<Outcome> {
        let Self { staged, scratch, cache, model, backend } = self;
        backend.run(staged, batch, launch, &mut |batch| match program {
            Program::Extend => model.extend(backend, batch, cache, scratch),
            Program::Read => {
                model.extend(backend, batch, cache, scratch)?;
                model.read(backend, batch, scratch)
            }
            Program::HeadAlone => model.pick(backend, batch, scratch),
        })
    }

    fn sweep_memory(&mut self) -> Result<Option<f64>> {
        self.backend.sweep_memory(&mut self.staged)
    }
}
