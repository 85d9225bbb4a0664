//! The CPU kernels at SmolLM2-360M's shape, on every path that this processor has: `cargo bench --bench kernels`.
//!
//! An iteration runs one operation in all 32 layers, so weights come from memory as they do in a pass. Rates are rows
//! a second.

use std::time::Duration;

use anyhow::Result;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use half::bf16;
use trieage::backend::cpu::{Cpu, Isa};
use trieage::backend::{
    Backend, Batch, Bitmask, CacheShape, Extent, Heads, Launch, Limits, PAGE_SLOTS, Projection, Qkv, Read, Row,
    Scoring, Span, Tensor,
};

const LAYERS: usize = 32;
const HIDDEN: usize = 960;
const INTERMEDIATE: usize = 2560;
const VOCABULARY: usize = 49152;
const HEADS: Heads = Heads { query: 15, key_value: 5, size: 64 };

const ROW_COUNTS: [usize; 5] = [1, 5, 30, 60, 512];
const PREFIXES: [usize; 2] = [150, 2000];
const PAGES: usize = 160;
const LIMITS: Limits = Limits {
    rows: 512,
    spans: 1,
    listed_pages: PAGES,
    subtree_ends: 0,
    reads: 32,
    whole_head_reads: 32,
    scores: 0,
    vocabulary: VOCABULARY,
};

type Staged = <Cpu as Backend>::Staged;

fn main() -> Result<()> {
    let second = Duration::from_secs(1);
    let quick = Criterion::default().sample_size(10).warm_up_time(second / 4).measurement_time(second);
    let mut criterion = quick.configure_from_args();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<bf16> = (0..VOCABULARY * HIDDEN).map(|_| bf16::from_f32((random.f32() - 0.5) / 8.0)).collect();
    for isa in Isa::ALL.into_iter().filter(|isa| isa.is_supported()) {
        let cpu = Cpu::new(std::thread::available_parallelism()?.get(), isa)?;
        let mut bench =
            Bench { criterion: &mut criterion, isa, cpu: &cpu, staged: cpu.staged(&LIMITS)?, noise: &noise };
        bench.feed_forward()?;
        bench.attention()?;
        bench.head()?;
    }
    criterion.final_summary();
    Ok(())
}

/// One sequence's `rows`, after `prefix` cached entries.
fn batch(prefix: usize, rows: usize) -> Batch {
    let (first_entry, rows) = (prefix as u32, rows as u32);
    let trunk = first_entry + rows;
    Batch {
        rows: (first_entry..trunk).map(|entry| Row { token: 0, position: entry, slot: entry }).collect(),
        spans: vec![Span { first_row: 0, rows, first_entry, first_page: 0, trunk, first_subtree_end: 0 }],
        pages: (0..PAGES as u32).collect(),
        ..Batch::default()
    }
}

struct Bench<'a> {
    criterion: &'a mut Criterion,
    isa: Isa,
    cpu: &'a Cpu,
    staged: Staged,
    noise: &'a [bf16],
}

impl Bench<'_> {
    fn weight(&self, outputs: usize, inputs: usize) -> Result<<Cpu as Backend>::Weight> {
        self.cpu.weight(&Tensor::from_bf16(outputs, inputs, &self.noise[..outputs * inputs]))
    }

    fn input(&self, width: usize) -> Result<<Cpu as Backend>::Buffer<bf16>> {
        let mut buffer = self.cpu.buffer(&LIMITS, Extent::Rows, width)?;
        self.cpu.upload(&mut buffer, &self.noise[..LIMITS.rows * width])?;
        Ok(buffer)
    }

    fn time(&mut self, name: &str, batch: &Batch, mut pass: impl FnMut(&mut Staged) -> Result<()>) {
        let mut group = self.criterion.benchmark_group(self.isa.to_string());
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(batch.rows.len() as u64));
        group.bench_function(BenchmarkId::new(name, batch.rows.len()), |bencher| {
            bencher.iter(|| self.cpu.run(&mut self.staged, batch, Launch::Direct, &mut pass).expect("the batch fits"));
        });
    }

    fn feed_forward(&mut self) -> Result<()> {
        let matrices = |outputs, inputs| (0..LAYERS).map(|_| self.weight(outputs, inputs)).collect::<Result<Vec<_>>>();
        let (gates, ups) = (matrices(INTERMEDIATE, HIDDEN)?, matrices(INTERMEDIATE, HIDDEN)?);
        let (cpu, downs) = (self.cpu, matrices(HIDDEN, INTERMEDIATE)?);
        let (normed, mut gated) = (self.input(HIDDEN)?, self.input(INTERMEDIATE)?);
        let mut x = cpu.buffer(&LIMITS, Extent::Rows, HIDDEN)?;
        for rows in ROW_COUNTS {
            self.time("swiglu", &batch(0, rows), |staged| {
                gates.iter().zip(&ups).try_for_each(|(gate, up)| cpu.swiglu(&mut gated, &normed, gate, up, staged))
            });
            self.time("add_linear", &batch(0, rows), |staged| {
                downs.iter().try_for_each(|down| cpu.add_linear(&mut x, &gated, down, staged))
            });
        }
        Ok(())
    }

    fn attention(&mut self) -> Result<()> {
        let projection =
            |width| self.weight(width, HIDDEN).map(|weight| Projection { weight, bias: None, head_norm: None });
        let (wide, narrow) = (HEADS.query_width(), HEADS.key_value_width());
        let qkv = |_| Ok(Qkv { query: projection(wide)?, key: projection(narrow)?, value: projection(narrow)? });
        let (cpu, layers) = (self.cpu, (0..LAYERS).map(qkv).collect::<Result<Vec<_>>>()?);
        let rope = cpu.vector(&vec![std::f32::consts::FRAC_1_SQRT_2; PAGES * PAGE_SLOTS * HEADS.size])?;
        let mut cache = cpu.cache(&CacheShape { layers: LAYERS, heads: HEADS, pages: PAGES })?;
        let (normed, mut attended) = (self.input(HIDDEN)?, self.input(wide)?);
        let mut queries = cpu.buffer(&LIMITS, Extent::Rows, wide)?;
        let mut project = |staged: &mut Staged| {
            let mut layers = layers.iter().enumerate();
            layers.try_for_each(|(layer, qkv)| {
                cpu.project_qkv(&mut queries, &mut cache, layer, &normed, qkv, &rope, staged)
            })
        };
        for rows in ROW_COUNTS {
            self.time("project_qkv", &batch(0, rows), &mut project);
        }

        // Writes to every page, since pages that were never written are all one page of zeros.
        let mut fill = batch(0, PAGES);
        fill.rows.iter_mut().for_each(|row| row.slot *= PAGE_SLOTS as u32);
        cpu.run(&mut self.staged, &fill, Launch::Direct, &mut project)?;
        for prefix in PREFIXES {
            for rows in ROW_COUNTS {
                self.time(&format!("attend_after_{prefix}"), &batch(prefix, rows), |staged| {
                    (0..LAYERS).try_for_each(|layer| cpu.attend(&mut attended, &queries, &cache, layer, staged))
                });
            }
        }
        Ok(())
    }

    fn head(&mut self) -> Result<()> {
        let (cpu, head, normed) = (self.cpu, self.weight(VOCABULARY, HIDDEN)?, self.input(HIDDEN)?);
        let four = Bitmask::new(VOCABULARY, [100, 4000, 9000, 30000]);
        let all = Bitmask::new(VOCABULARY, 0..VOCABULARY as u32);
        for (name, mask, scoring) in
            [("pick_of_four", four, Scoring::AllowedRows), ("pick_of_all", all, Scoring::WholeHead)]
        {
            let mask = cpu.add_mask(&mut self.staged, &mask)?;
            for rows in [1, LIMITS.reads] {
                let reads = (0..rows as u32).map(|row| Read { row, mask, scoring, with_scores: false }).collect();
                self.time(name, &Batch { reads, ..batch(0, rows) }, |staged| cpu.pick(&normed, &head, staged));
            }
        }
        Ok(())
    }
}
