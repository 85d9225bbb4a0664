//! Runs each operation on seeded inputs, on a device and on the portable CPU path.

use anyhow::Result;
use half::bf16;

use super::{Check, open_cpu, root_mean_square, worst};
use crate::backend::cpu::Isa;
use crate::backend::{
    Backend, Batch, Bitmask, CacheShape, Device, Dtype, Element, Extent, HEAD_SIZES, Heads, Launch, Limits, Norm,
    PAGE_SLOTS, Pick, Projection, Qkv, Read, Scoring, Tensor,
};
use crate::model::random_blocks;

/// With the widths below, these reach each form of the matrix product.
const ROW_COUNTS: [usize; 5] = [1, 8, 40, 300, 1100];
/// Attention's work grows with the square of the rows.
const MOST_ATTENTION_ROWS: usize = 300;
/// Every form unpacks with the same code, so each type is tried in a few of them, and a mix of types in all.
const MOST_ROWS_OF_EACH_TYPE: usize = 40;
const INPUTS: usize = 256;
const OUTPUTS: usize = 896;
const VOCABULARY: usize = 5003;
const READS: usize = 40;

/// Two steps of bf16, which is what most operations write.
const TOLERANCE: f64 = 1.0 / 64.0;

const LIMITS: Limits = Limits {
    rows: 1100,
    spans: 1,
    listed_pages: 1100usize.div_ceil(PAGE_SLOTS),
    subtree_ends: 1,
    reads: READS,
    whole_head_reads: READS,
    scores: READS * VOCABULARY,
    vocabulary: VOCABULARY,
};

/// An operation's name, and its output at each row count.
type Output = (String, Vec<Vec<f32>>);

pub fn check_kernels(device: &Device) -> Result<Vec<Check>> {
    let outputs = |device: &Device, unpacks_first| match device {
        Device::Cpu(cpu) => Probe::new(cpu, unpacks_first)?.outputs(),
        Device::Cuda(cuda) => Probe::new(cuda, unpacks_first)?.outputs(),
    };
    // A card rounds quantised weights to bf16, where the CPU would round their inputs to 8 bits.
    let reference = outputs(&open_cpu(Isa::Portable)?, matches!(device, Device::Cuda(_)))?;
    let pairs = outputs(device, false)?.into_iter().zip(reference);
    let checks = pairs.map(|((name, got), (_, want))| {
        let error = worst(got.iter().zip(&want).map(|(got, want)| relative_error(got, want)));
        Check { name, error, tolerance: TOLERANCE }
    });
    Ok(checks.collect())
}

fn relative_error(got: &[f32], want: &[f32]) -> f64 {
    let typical = root_mean_square(want.iter().copied());
    let errors = got.iter().zip(want).map(|(got, want)| f64::from(got - want) / (f64::from(want.abs()) + typical));
    if got.len() == want.len() { worst(errors) } else { f64::NAN }
}

struct Probe<'a, B: Backend> {
    b: &'a B,
    staged: B::Staged,
    random: fastrand::Rng,
    /// Whether the back end is given quantised weights as bf16.
    unpacks_first: bool,
}

impl<'a, B: Backend> Probe<'a, B> {
    fn new(b: &'a B, unpacks_first: bool) -> Result<Self> {
        Ok(Self { b, staged: b.staged(&LIMITS)?, random: fastrand::Rng::with_seed(1), unpacks_first })
    }

    fn outputs(mut self) -> Result<Vec<Output>> {
        let b = self.b;
        let (table, norm) = (self.weight(Dtype::Bf16, VOCABULARY)?, self.norm(INPUTS)?);
        let (gate, up) = (self.weight(Dtype::Bf16, OUTPUTS)?, self.weight(Dtype::Bf16, OUTPUTS)?);
        let (x, input) = (self.filled(Extent::Rows, |value| value)?, self.filled(Extent::Rows, bf16::from_f32)?);
        let mut outputs = vec![
            self.each_size("embed", INPUTS, LIMITS.rows, |out, batch| b.embed(out, &table, batch))?,
            self.each_size("rms_norm", INPUTS, LIMITS.rows, |out, batch| b.rms_norm(out, &x, &norm, batch))?,
            self.each_size("add_linear", OUTPUTS, LIMITS.rows, |out, batch| b.add_linear(out, &input, &up, batch))?,
            self.each_size("swiglu", OUTPUTS, LIMITS.rows, |out, batch| b.swiglu(out, &input, &gate, &up, batch))?,
        ];
        for size in HEAD_SIZES {
            outputs.push(self.attention(&format!("head size {size}"), size, [Dtype::Bf16; 3], &input)?);
        }
        outputs.push(self.pick("masked argmax, fused", Scoring::AllowedRows, &table)?);
        outputs.push(self.pick("masked argmax, whole head", Scoring::WholeHead, &table)?);
        for dtype in Dtype::QUANTISED {
            outputs.push(self.quantised(dtype, &input)?);
        }
        let (gate, up) = (self.weight(Dtype::Q4K, OUTPUTS)?, self.weight(Dtype::Q5_0, OUTPUTS)?);
        let swiglu = |out: &mut _, batch: &_| b.swiglu(out, &input, &gate, &up, batch);
        outputs.push(self.each_size("swiglu, mixed types", OUTPUTS, LIMITS.rows, swiglu)?);
        outputs.push(self.attention("mixed types", 64, [Dtype::Q5K, Dtype::Q8_0, Dtype::Q6K], &input)?);
        Ok(outputs)
    }

    /// Each way of reading one type's weights.
    fn quantised(&mut self, dtype: Dtype, input: &B::Buffer<bf16>) -> Result<Output> {
        let (b, rows) = (self.b, MOST_ROWS_OF_EACH_TYPE);
        let (table, matrix) = (self.weight(dtype, VOCABULARY)?, self.weight(dtype, OUTPUTS)?);
        let parts = [
            self.each_size("embed", INPUTS, rows, |out, batch| b.embed(out, &table, batch))?,
            self.each_size("add_linear", OUTPUTS, rows, |out, batch| b.add_linear(out, input, &matrix, batch))?,
            self.pick("fused", Scoring::AllowedRows, &table)?,
            self.pick("whole head", Scoring::WholeHead, &table)?,
        ];
        let name = format!("{dtype} weights in embed, add_linear and the masked argmax");
        Ok((name, parts.into_iter().flat_map(|(_, outputs)| outputs).collect()))
    }

    /// Queries and the cache are in the back end's own form, so they are judged by what attention makes of them.
    fn attention(&mut self, case: &str, size: usize, dtypes: [Dtype; 3], input: &B::Buffer<bf16>) -> Result<Output> {
        let (b, heads) = (self.b, Heads { query: 7, key_value: 1, size });
        let mut projection = |dtype, outputs, normed: bool| -> Result<Projection<B>> {
            let (weight, bias) = (self.weight(dtype, outputs)?, b.vector(&self.values(outputs))?);
            Ok(Projection { weight, bias: Some(bias), head_norm: normed.then(|| self.norm(heads.size)).transpose()? })
        };
        // As in the models: Qwen3 has the wider heads, and normalises them.
        let qkv = Qkv {
            query: projection(dtypes[0], heads.query_width(), heads.size == 128)?,
            key: projection(dtypes[1], heads.key_value_width(), heads.size == 128)?,
            value: projection(dtypes[2], heads.key_value_width(), false)?,
        };
        let rope = b.vector(&self.values(MOST_ATTENTION_ROWS * heads.size))?;
        let mut cache = b.cache(&CacheShape { layers: 1, heads, pages: LIMITS.listed_pages })?;
        let mut queries = b.buffer(&LIMITS, Extent::Rows, heads.query_width())?;
        let name = format!("project_qkv and attend, {case}");
        self.each_size(&name, heads.query_width(), MOST_ATTENTION_ROWS, |attended, batch| {
            b.project_qkv(&mut queries, &mut cache, 0, input, &qkv, &rope, batch)?;
            b.attend(attended, &queries, &cache, 0, batch)
        })
    }

    /// The output is the allowed scores, then the score of the id that was picked, so that near-ties do no harm.
    fn pick(&mut self, name: &str, scoring: Scoring, head: &B::Weight) -> Result<Output> {
        let (b, normed) = (self.b, self.filled(Extent::Reads, bf16::from_f32)?);
        let allowed = Bitmask::new(VOCABULARY, (0..VOCABULARY as u32).rev().step_by(97));
        let read = Read { row: 0, mask: b.add_mask(&mut self.staged, &allowed)?, scoring, with_scores: true };
        let with_winner = |pick: Pick| {
            let winner = allowed.ids().zip(&pick.scores).find(|(id, _)| Ok(*id) == pick.id);
            let winning_score = winner.map_or(f32::NAN, |(_, &score)| score);
            pick.scores.into_iter().chain([winning_score])
        };
        let outputs = [1, READS].map(|reads| {
            let batch = Batch { reads: vec![read; reads], ..chain(1) };
            let outcome = b.run(&mut self.staged, &batch, Launch::Direct, &mut |batch| b.pick(&normed, head, batch))?;
            Ok(outcome.picks.into_iter().flat_map(with_winner).collect())
        });
        Ok((name.into(), outputs.into_iter().collect::<Result<_>>()?))
    }

    /// What `operation` makes of a buffer of zeros, at each row count up to `most_rows`.
    fn each_size<T: Element + Into<f32>>(
        &mut self,
        name: &str,
        width: usize,
        most_rows: usize,
        mut operation: impl FnMut(&mut B::Buffer<T>, &B::Staged) -> Result<()>,
    ) -> Result<Output> {
        let mut buffer = self.b.buffer(&LIMITS, Extent::Rows, width)?;
        let outputs = ROW_COUNTS.into_iter().filter(|&rows| rows <= most_rows).map(|rows| {
            self.b.upload(&mut buffer, &vec![T::zeroed(); rows * width])?;
            self.b.run(&mut self.staged, &chain(rows), Launch::Direct, &mut |batch| operation(&mut buffer, batch))?;
            Ok(self.b.download(&buffer, rows)?.into_iter().map(T::into).collect())
        });
        Ok((name.into(), outputs.collect::<Result<_>>()?))
    }

    /// Uniform in -1..1.
    fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| 2.0 * self.random.f32() - 1.0).collect()
    }

    fn weight(&mut self, dtype: Dtype, outputs: usize) -> Result<B::Weight> {
        let count = outputs * INPUTS;
        let values = if dtype.is_quantised() {
            // As large as the others.
            let bytes = random_blocks(dtype, count, 0.25 / 3f32.sqrt(), self.random.u64(..));
            let tensor = Tensor { dtype, rows: outputs, columns: INPUTS, bytes: &bytes };
            if !self.unpacks_first {
                return self.b.weight(&tensor);
            }
            tensor.to_bf16().into_owned()
        } else {
            self.values(count).iter().map(|value| bf16::from_f32(value / 4.0)).collect()
        };
        self.b.weight(&Tensor::from_bf16(outputs, INPUTS, &values))
    }

    fn norm(&mut self, width: usize) -> Result<Norm<B>> {
        Ok(Norm { gains: self.b.vector(&self.values(width))?, epsilon: 1e-6 })
    }

    fn filled<T: Element>(&mut self, extent: Extent, convert: fn(f32) -> T) -> Result<B::Buffer<T>> {
        let lines = if extent == Extent::Rows { LIMITS.rows } else { LIMITS.reads };
        let values: Vec<T> = self.values(lines * INPUTS).into_iter().map(convert).collect();
        let mut buffer = self.b.buffer(&LIMITS, extent, INPUTS)?;
        self.b.upload(&mut buffer, &values)?;
        Ok(buffer)
    }
}

fn chain(rows: usize) -> Batch {
    Batch::chain((0..rows).map(|row| (row * 37 % VOCABULARY) as u32))
}
