//! The CPU back end: packed weights and register tiles, on an instruction set chosen at run time.
//!
//! On one [`Isa`], a row's results are the same bits whatever its batch, its neighbours, the threads or the cache hold.

mod attention;
mod cache;
mod draw;
mod fitted;
mod head;
mod isa;
mod layer;
mod memory;
mod path;
mod pool;
mod product;
mod quantised;
mod simd;
mod staged;
mod sweep;
mod weight;

use anyhow::{Context, Result, ensure};
use half::bf16;

use super::{
    Backend, Batch, Bitmask, CacheShape, Description, Dtype, Element, Extent, Launch, Limits, MaskId, Norm, Op,
    Outcome, Qkv, Tensor,
};
use cache::Cache;
pub use isa::Isa;
use layer::QkvTargets;
use memory::{Arena, Array, Buffer, Paging};
use pool::Pool;
use simd::{AnySimd, with_simd};
use staged::Staged;
use weight::Weight;

/// More than any one machine has; past it, a number is a slip of the finger.
const MOST_THREADS: usize = 1024;

pub struct Cpu {
    isa: Isa,
    simd: AnySimd,
    pool: Pool,
    arena: Arena,
}

impl Cpu {
    /// `threads` counts the calling thread.
    pub fn new(threads: usize, isa: Isa) -> Result<Self> {
        ensure!((1..=MOST_THREADS).contains(&threads), "cannot use {threads} threads; ask for 1 to {MOST_THREADS}");
        let simd = AnySimd::new(isa)
            .with_context(|| format!("this processor cannot run the {isa} path; use {}", Isa::best()))?;
        Ok(Self { isa, simd, pool: Pool::new(threads)?, arena: Arena::default() })
    }

    /// About how many rows a matrix product computes in the time that weights of this type take to arrive from memory.
    pub fn rows_bound_by_bandwidth(&self, dtype: Dtype) -> usize {
        // For each thread, at one byte a weight.
        let rows = match (self.isa, dtype.is_quantised()) {
            (Isa::Avx512Bf16, false) => 3.5,
            (Isa::Avx512Bf16, true) => 5.5,
            (Isa::Avx2, false) => 1.0,
            (Isa::Avx2, true) => 2.0,
            (Isa::Portable, _) => 0.0,
        };
        let bytes_a_weight = dtype.block_bytes() as f64 / dtype.block_weights() as f64;
        ((rows * bytes_a_weight * self.pool.threads() as f64) as usize).min(32)
    }

    /// The bytes that the system can give without swapping, within a container's limit.
    pub fn free_memory(&self) -> Result<usize> {
        let mut system = sysinfo::System::new()?;
        system.refresh_memory();
        let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
        Ok(system.available_memory().min(limit) as usize)
    }
}

/// The batch's rows of a buffer that `weight` multiplies.
fn inputs<'a>(buffer: &'a Buffer<bf16>, weight: &Weight, staged: &Staged) -> &'a [bf16] {
    assert_eq!(buffer.width, weight.inputs, "a product's input must be as wide as its matrix");
    buffer.first_lines(staged.lines(buffer.extent))
}

impl Backend for Cpu {
    type Weight = Weight;
    type Vector = Vec<f32>;
    type Buffer<T: Element> = Buffer<T>;
    type Cache = Cache;
    type Staged = Staged;

    fn describe(&self) -> Description {
        let features = isa::features();
        let details = vec![
            ("features", if features.is_empty() { "none that a tuned path uses".into() } else { features.join(" ") }),
            ("path", self.isa.to_string()),
            ("threads", self.pool.threads().to_string()),
        ];
        Description { kind: "cpu", name: isa::processor_name(), details, keeps_time: true }
    }

    fn weight(&self, tensor: &Tensor) -> Result<Weight> {
        with_simd!(self.simd, simd => Weight::pack(simd, &self.pool, &self.arena, tensor))
    }

    fn vector(&self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn buffer<T: Element>(&self, limits: &Limits, extent: Extent, width: usize) -> Result<Buffer<T>> {
        let lines = match extent {
            Extent::Rows => limits.rows,
            Extent::Reads => limits.reads,
            Extent::Spans => limits.spans,
        };
        Ok(Buffer { values: Array::zeroed(lines.saturating_mul(width), Paging::Huge)?, extent, width })
    }

    fn cache(&self, shape: &CacheShape) -> Result<Cache> {
        Cache::new(shape)
    }

    fn staged(&self, limits: &Limits) -> Result<Staged> {
        Staged::new(limits)
    }

    fn add_mask(&self, staged: &mut Staged, mask: &Bitmask) -> Result<MaskId> {
        Ok(staged.picker.add_mask(mask))
    }

    fn remove_mask(&self, staged: &mut Staged, mask: MaskId) {
        staged.picker.remove_mask(mask);
    }

    fn upload<T: Element>(&self, buffer: &mut Buffer<T>, values: &[T]) -> Result<()> {
        let (given, room) = (values.len(), buffer.values.len());
        ensure!(given <= room, "cannot put {given} values in a buffer of {room}");
        buffer.values[..given].copy_from_slice(values);
        Ok(())
    }

    fn download<T: Element>(&self, buffer: &Buffer<T>, lines: usize) -> Result<Vec<T>> {
        let room = buffer.values.len() / buffer.width;
        ensure!(lines <= room, "cannot take {lines} lines from a buffer of {room}");
        Ok(buffer.first_lines(lines).to_vec())
    }

    fn run(
        &self,
        staged: &mut Staged,
        batch: &Batch,
        launch: Launch,
        pass: &mut dyn FnMut(&mut Staged) -> Result<()>,
    ) -> Result<Outcome> {
        staged.run(batch, launch, pass)
    }

    fn copy_pages(&self, cache: &mut Cache, staged: &Staged) -> Result<()> {
        staged.timer.time(Op::CopyPages, || cache.copy_pages(&self.pool, &staged.batch.copies))
    }

    fn embed(&self, x: &mut Buffer<f32>, table: &Weight, staged: &Staged) -> Result<()> {
        staged.timer.time(Op::Embed, || layer::embed(&self.pool, x, table, &staged.batch.rows))
    }

    fn rms_norm(&self, normed: &mut Buffer<bf16>, x: &Buffer<f32>, norm: &Norm<Self>, staged: &Staged) -> Result<()> {
        let rows = staged.lines(x.extent);
        staged.timer.time(Op::RmsNorm, || {
            with_simd!(self.simd, simd => layer::rms_norm(simd, &self.pool, normed, x, norm, rows));
        })
    }

    fn project_qkv(
        &self,
        queries: &mut Buffer<f32>,
        cache: &mut Cache,
        layer: usize,
        normed: &Buffer<bf16>,
        qkv: &Qkv<Self>,
        rope: &Vec<f32>,
        staged: &Staged,
    ) -> Result<()> {
        let (targets, normed) = (QkvTargets { queries, cache, layer }, inputs(normed, &qkv.query.weight, staged));
        let rows = &staged.batch.rows;
        staged.timer.time(Op::ProjectQkv, || {
            with_simd!(self.simd, simd => layer::project_qkv(simd, &self.pool, targets, normed, qkv, rope, rows));
        })
    }

    fn attend(
        &self,
        attended: &mut Buffer<bf16>,
        queries: &Buffer<f32>,
        cache: &Cache,
        layer: usize,
        staged: &Staged,
    ) -> Result<()> {
        let batch = &staged.batch;
        staged.timer.time(Op::Attend, || {
            with_simd!(self.simd, simd => attention::attend(simd, &self.pool, attended, queries, cache, layer, batch));
        })
    }

    fn add_linear(&self, x: &mut Buffer<f32>, input: &Buffer<bf16>, weight: &Weight, staged: &Staged) -> Result<()> {
        let input = inputs(input, weight, staged);
        staged.timer.time(Op::AddLinear, || {
            with_simd!(self.simd, simd => layer::add_linear(simd, &self.pool, x, input, weight));
        })
    }

    fn swiglu(
        &self,
        gated: &mut Buffer<bf16>,
        normed: &Buffer<bf16>,
        gate: &Weight,
        up: &Weight,
        staged: &Staged,
    ) -> Result<()> {
        let normed = inputs(normed, gate, staged);
        staged.timer.time(Op::Swiglu, || {
            with_simd!(self.simd, simd => layer::swiglu(simd, &self.pool, gated, normed, [gate, up]));
        })
    }

    fn gather_reads<T: Element>(&self, reads: &mut Buffer<T>, rows: &Buffer<T>, staged: &Staged) -> Result<()> {
        staged.timer.time(Op::GatherReads, || {
            for (line, read) in reads.values.chunks_exact_mut(reads.width).zip(&staged.batch.reads) {
                line.copy_from_slice(rows.line(read.row as usize));
            }
        })
    }

    fn pick(&self, normed: &Buffer<bf16>, head: &Weight, staged: &mut Staged) -> Result<()> {
        assert_eq!(normed.width, head.inputs, "the head's input must be as wide as the head");
        staged.picker.check_masks(&staged.batch.reads, staged.limits.vocabulary)?;
        let Staged { timer, picker, picks, batch, .. } = staged;
        timer.time(Op::Pick, || {
            *picks = with_simd!(self.simd, simd => picker.pick(simd, &self.pool, normed, head, &batch.reads));
        })
    }

    fn sweep_memory(&self, staged: &mut Staged) -> Result<Option<f64>> {
        let ballast = match &mut staged.ballast {
            Some(ballast) => ballast,
            none => none.insert(sweep::ballast()?),
        };
        Ok(Some(with_simd!(self.simd, simd => sweep::bandwidth(simd, &self.pool, ballast))))
    }
}
