//! The CUDA back end: the host's side of the kernels in `kernels/`.

mod device;
mod fitted;
mod kernels;
mod memory;
mod operations;
mod packing;
mod pass;
mod picks;
mod product;
mod staged;
mod storage;

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Context, Result};
use half::bf16;

use super::{
    Backend, Batch, Bitmask, CacheShape, Description, Element, Extent, Launch, Limits, MaskId, Norm, Op, Outcome, Qkv,
    Tensor,
};
use device::Device;
use kernels::{BUILD, Kernels};
use memory::Memory;
use pass::Stopwatch;
use staged::Staged;
use storage::{Buffer, Cache, Weight};

pub use device::card_is_present;
pub use packing::weight_bytes;
pub use product::Tile;

/// The compiler and targets of the kernels in this build, if it has any.
pub fn kernels_built() -> Option<String> {
    BUILD.map(|build| format!("nvcc {} for {}", build.nvcc_version, build.targets))
}

/// One NVIDIA card of compute capability 8.0 or later.
pub struct Cuda {
    device: Arc<Device>,
    kernels: Kernels,
    stopwatch: RefCell<Stopwatch>,
}

impl Cuda {
    /// Opens the first card that `CUDA_VISIBLE_DEVICES` shows. An error says why it cannot be used, and what to do.
    pub fn open() -> Result<Self> {
        let build = BUILD.context(
            "this build has no CUDA kernels, because no nvcc was found; \
             run scripts/install-nvcc and build again, or pass --device cpu",
        )?;
        let device = Arc::new(Device::open(build.nvcc_version)?);
        Ok(Self { kernels: Kernels::load(&device, &build)?, device, stopwatch: RefCell::default() })
    }

    /// The bytes of the card's memory that no program holds.
    pub fn free_memory(&self) -> Result<usize> {
        self.device.free_memory()
    }
}

impl Backend for Cuda {
    type Weight = Weight;
    type Vector = Memory<f32>;
    type Buffer<T: Element> = Buffer<T>;
    type Cache = Cache;
    type Staged = Staged;

    fn describe(&self) -> Description {
        self.device.description.clone()
    }

    fn weight(&self, tensor: &Tensor) -> Result<Weight> {
        Weight::new(&self.device, tensor)
    }

    fn vector(&self, values: &[f32]) -> Result<Memory<f32>> {
        Memory::from_slice(&self.device, values)
    }

    fn buffer<T: Element>(&self, limits: &Limits, extent: Extent, width: usize) -> Result<Buffer<T>> {
        Buffer::new(&self.device, limits, extent, width)
    }

    fn cache(&self, shape: &CacheShape) -> Result<Cache> {
        Cache::new(&self.device, shape)
    }

    fn staged(&self, limits: &Limits) -> Result<Staged> {
        Staged::new(&self.device, limits)
    }

    fn add_mask(&self, staged: &mut Staged, mask: &Bitmask) -> Result<MaskId> {
        staged.add_mask(mask)
    }

    fn remove_mask(&self, staged: &mut Staged, mask: MaskId) {
        staged.masks.remove(mask);
    }

    fn upload<T: Element>(&self, buffer: &mut Buffer<T>, values: &[T]) -> Result<()> {
        buffer.values.write(values)
    }

    fn download<T: Element>(&self, buffer: &Buffer<T>, lines: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); lines * buffer.width];
        buffer.values.read(0, &mut values)?;
        Ok(values)
    }

    fn run(
        &self,
        staged: &mut Staged,
        batch: &Batch,
        launch: Launch,
        pass: &mut dyn FnMut(&mut Staged) -> Result<()>,
    ) -> Result<Outcome> {
        self.run_pass(staged, batch, launch, pass)
    }

    fn copy_pages(&self, cache: &mut Cache, batch: &Staged) -> Result<()> {
        self.launch_copy_pages(cache, batch)?;
        self.end(Op::CopyPages)
    }

    fn embed(&self, x: &mut Buffer<f32>, table: &Weight, batch: &Staged) -> Result<()> {
        self.launch_embed(x, table, batch)?;
        self.end(Op::Embed)
    }

    fn rms_norm(&self, normed: &mut Buffer<bf16>, x: &Buffer<f32>, norm: &Norm<Self>, batch: &Staged) -> Result<()> {
        self.launch_rms_norm(normed, x, norm, batch)?;
        self.end(Op::RmsNorm)
    }

    fn project_qkv(
        &self,
        queries: &mut Buffer<f32>,
        cache: &mut Cache,
        layer: usize,
        normed: &Buffer<bf16>,
        qkv: &Qkv<Self>,
        rope: &Memory<f32>,
        batch: &Staged,
    ) -> Result<()> {
        self.launch_project_qkv(queries, (cache, layer), normed, qkv, rope, batch)?;
        self.end(Op::ProjectQkv)
    }

    fn attend(
        &self,
        attended: &mut Buffer<bf16>,
        queries: &Buffer<f32>,
        cache: &Cache,
        layer: usize,
        batch: &Staged,
    ) -> Result<()> {
        self.launch_attend(attended, queries, (cache, layer), batch)?;
        self.end(Op::Attend)
    }

    fn add_linear(&self, x: &mut Buffer<f32>, input: &Buffer<bf16>, weight: &Weight, batch: &Staged) -> Result<()> {
        self.launch_add_linear(x, input, weight, batch)?;
        self.end(Op::AddLinear)
    }

    fn swiglu(
        &self,
        gated: &mut Buffer<bf16>,
        normed: &Buffer<bf16>,
        gate: &Weight,
        up: &Weight,
        batch: &Staged,
    ) -> Result<()> {
        self.launch_swiglu(gated, normed, [gate, up], batch)?;
        self.end(Op::Swiglu)
    }

    fn gather_reads<T: Element>(&self, reads: &mut Buffer<T>, rows: &Buffer<T>, batch: &Staged) -> Result<()> {
        self.launch_gather_reads(reads, rows, batch)?;
        self.end(Op::GatherReads)
    }

    fn pick(&self, normed: &Buffer<bf16>, head: &Weight, batch: &mut Staged) -> Result<()> {
        self.launch_pick(normed, head, batch)?;
        self.launch_draws(batch)?;
        batch.recordings.picks = true;
        self.end(Op::Pick)
    }

    fn sweep_memory(&self, staged: &mut Staged) -> Result<Option<f64>> {
        self.sweep(staged)
    }
}
