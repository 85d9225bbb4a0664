//! Seeded operands, and the set-up that a single operation needs around it.

use anyhow::Result;
use half::bf16;
use trieage::backend::{
    Backend, Batch, Element, Extent, Launch, Limits, MaskId, Outcome, PAGE_SLOTS, Read, Row, Scoring, Span, Tensor,
};

use super::reference::Matrix;

/// Each side of every tile size in use.
pub const ROW_COUNTS: [usize; 17] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 33, 64, 65, 97, 130, 300];

/// Uniform in `-scale..scale`.
pub fn seeded(seed: u64, len: usize, scale: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| (2.0 * random.f32() - 1.0) * scale).collect()
}

impl Matrix {
    pub fn rounded(columns: usize, values: impl IntoIterator<Item = f32>) -> Self {
        Self { columns, values: values.into_iter().map(bf16::from_f32).collect() }
    }

    /// Activations between -1 and 1.
    pub fn inputs(seed: u64, rows: usize, columns: usize) -> Self {
        Self::rounded(columns, seeded(seed, rows * columns, 1.0))
    }

    /// Weights that turn [`Matrix::inputs`] into outputs of variance 1.
    pub fn weights(seed: u64, rows: usize, columns: usize) -> Self {
        Self::rounded(columns, seeded(seed, rows * columns, 3.0 / (columns as f32).sqrt()))
    }

    pub fn on<B: Backend>(&self, backend: &B) -> Result<B::Weight> {
        backend.weight(&Tensor::from_bf16(self.rows(), self.columns, &self.values))
    }
}

/// One new sequence of `tokens`, in the first pages.
pub fn chain(tokens: impl IntoIterator<Item = u32>) -> Batch {
    let rows: Vec<Row> = (0..).zip(tokens).map(|(entry, token)| Row { token, position: entry, slot: entry }).collect();
    let len = rows.len() as u32;
    let span = Span { first_row: 0, rows: len, first_entry: 0, first_page: 0, trunk: len, first_subtree_end: 0 };
    Batch { pages: (0..len.div_ceil(PAGE_SLOTS as u32)).collect(), rows, spans: vec![span], ..Batch::default() }
}

pub fn read(row: usize, mask: MaskId) -> Read {
    Read { row: row as u32, mask, scoring: Scoring::AllowedRows, with_scores: false }
}

/// A back end with room for batches of up to `lines` rows and as many reads.
pub struct Rig<'a, B: Backend> {
    pub backend: &'a B,
    pub staged: B::Staged,
    limits: Limits,
}

impl<'a, B: Backend> Rig<'a, B> {
    pub fn new(backend: &'a B, lines: usize, vocabulary: usize) -> Result<Self> {
        let limits = Limits {
            rows: lines,
            spans: lines,
            listed_pages: 1024,
            subtree_ends: 1024,
            reads: lines,
            whole_head_reads: lines,
            scores: lines * vocabulary,
            vocabulary,
        };
        Ok(Self { backend, staged: backend.staged(&limits)?, limits })
    }

    /// A buffer that starts with `values`.
    pub fn buffer<T: Element>(&self, extent: Extent, width: usize, values: &[T]) -> Result<B::Buffer<T>> {
        let mut buffer = self.backend.buffer(&self.limits, extent, width)?;
        if !values.is_empty() {
            self.backend.upload(&mut buffer, values)?;
        }
        Ok(buffer)
    }

    pub fn run(&mut self, batch: &Batch, mut pass: impl FnMut(&mut B::Staged) -> Result<()>) -> Result<Outcome> {
        self.backend.run(&mut self.staged, batch, Launch::Direct, &mut pass)
    }
}
