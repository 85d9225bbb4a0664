//! One attention layer over sequences in a paged cache, with every pass checked against the reference.
//!
//! Queries and the cache are private to a back end, so the projections are seen only through attention.

use std::iter::successors;
use std::rc::Rc;

use anyhow::Result;
use half::bf16;
use trieage::backend::{
    Backend, Batch, CacheShape, Extent, Heads, Norm, PAGE_SLOTS, PageCopy, Projection, Qkv, Row, Span,
};

use super::reference::{self, Matrix, Near, assert_near};
use super::rig::{Rig, seeded};

/// A token whose activations are NaN.
pub const POISON: u32 = u32::MAX;
/// The layer under test, of the cache's two.
const LAYER: usize = 1;
const MOST_ROWS: usize = 320;
const EPSILON: f32 = 1e-6;

#[derive(Clone, Copy)]
pub struct Design {
    pub hidden: usize,
    pub heads: Heads,
    /// With a bias on all three projections, some of the keys' are this large.
    pub key_bias: Option<f32>,
    pub head_norm: bool,
    pub pages: usize,
}

impl Design {
    pub const fn plain(hidden: usize, [query, key_value, size]: [usize; 3]) -> Self {
        Self { hidden, heads: Heads { query, key_value, size }, key_bias: None, head_norm: false, pages: 64 }
    }
}

/// A new entry of a sequence.
#[derive(Clone, Copy)]
pub struct Node {
    /// Seeds its activations.
    pub token: u32,
    /// Its parent is this many entries before it: 1 in a chain.
    pub back: usize,
}

pub fn run_of(tokens: impl IntoIterator<Item = u32>) -> Vec<Node> {
    tokens.into_iter().map(|token| Node { token, back: 1 }).collect()
}

/// A random tree of `len` nodes in depth-first order, below the entry before it.
pub fn tree(seed: u64, len: usize, forks_in_100: u32) -> Vec<Node> {
    let (mut random, mut path) = (fastrand::Rng::with_seed(seed), vec![0]);
    let node = |entry: usize| {
        if random.u32(..100) < forks_in_100 {
            path.truncate(path.len().saturating_sub(random.usize(1..5)).max(1));
        }
        let back = entry - path[path.len() - 1];
        path.push(entry);
        Node { token: random.u32(..POISON), back }
    };
    (1..=len).map(node).collect()
}

struct Entry {
    parent: Option<usize>,
    key: Vec<Near>,
    value: Vec<Near>,
}

#[derive(Clone, Default)]
pub struct Sequence {
    entries: Vec<Rc<Entry>>,
    pages: Vec<u32>,
    shares_last_page: bool,
}

impl Sequence {
    pub fn fork(&self) -> Self {
        Self { shares_last_page: !self.entries.len().is_multiple_of(PAGE_SLOTS), ..self.clone() }
    }

    /// An entry, then its ancestors.
    fn lineage(&self, entry: Option<usize>) -> impl Iterator<Item = usize> {
        successors(entry, |&entry| self.entries[entry].parent)
    }

    /// The entries that are ancestors of all later ones.
    fn trunk(&self) -> usize {
        let after_parent = self.entries.iter().map(|entry| entry.parent.map_or(0, |parent| parent + 1));
        let forks = after_parent.enumerate().filter(|(entry, after_parent)| entry != after_parent);
        forks.map(|(_, after_parent)| after_parent).min().unwrap_or(self.entries.len())
    }

    fn subtree_end(&self, root: usize) -> usize {
        let len = self.entries.len();
        (root + 1..len).find(|&entry| self.entries[entry].parent < Some(root)).unwrap_or(len)
    }
}

struct PlainProjection {
    matrix: Matrix,
    bias: Option<Vec<f32>>,
    gains: Option<Vec<f32>>,
}

impl PlainProjection {
    fn new(design: &Design, seed: u64, width: usize, normed: bool) -> Self {
        let matrix = Matrix::weights(seed, width, design.hidden);
        let gains = seeded(seed + 10, design.heads.size, 0.5).iter().map(|offset| 1.5 + offset).collect();
        let bias = design.key_bias.map(|_| seeded(seed + 20, width, 1.0));
        Self { matrix, bias, gains: (normed && design.head_norm).then_some(gains) }
    }

    fn on<B: Backend>(&self, backend: &B) -> Result<Projection<B>> {
        let [bias, gains] =
            [&self.bias, &self.gains].map(|values| values.as_ref().map(|v| backend.vector(v)).transpose());
        let head_norm = gains?.map(|gains| Norm { gains, epsilon: EPSILON });
        Ok(Projection { weight: self.matrix.on(backend)?, bias: bias?, head_norm })
    }

    /// Each row's projection, before RoPE.
    fn apply(&self, input: &Matrix) -> Vec<Vec<Near>> {
        let mut outputs = self.matrix.times(input);
        if let Some(bias) = &self.bias {
            outputs = outputs.into_iter().zip(bias.iter().cycle()).map(|(y, &bias)| y + Near::exact(bias)).collect();
        }
        if let Some(gains) = &self.gains {
            outputs = outputs.chunks(gains.len()).flat_map(|head| reference::rms_norm(head, gains, EPSILON)).collect();
        }
        outputs.chunks(self.matrix.rows()).map(Vec::from).collect()
    }
}

pub struct Layer<'a, B: Backend> {
    rig: Rig<'a, B>,
    design: Design,
    plain: [PlainProjection; 3],
    angles: Vec<f32>,
    qkv: Qkv<B>,
    rope: B::Vector,
    cache: B::Cache,
    free_pages: Vec<u32>,
}

impl<'a, B: Backend> Layer<'a, B> {
    pub fn new(backend: &'a B, design: Design) -> Result<Self> {
        let Design { heads, pages, .. } = design;
        let query = PlainProjection::new(&design, 1, heads.query_width(), true);
        let mut key = PlainProjection::new(&design, 2, heads.key_value_width(), true);
        let value = PlainProjection::new(&design, 3, heads.key_value_width(), false);
        if let (Some(bias), Some(large)) = (&mut key.bias, design.key_bias) {
            // In the dimension that turns slowest, as in Qwen2, so that it adds nearly the same to every score.
            bias.iter_mut().skip(heads.size - 1).step_by(heads.size).for_each(|bias| *bias = large);
        }
        let half = heads.size / 2;
        let angle = |position: usize, j: usize| position as f64 * 1e6f64.powf(-(j as f64) / half as f64);
        let line = |position| [f64::cos, f64::sin].map(|f| (0..half).map(move |j| f(angle(position, j)) as f32));
        let angles: Vec<f32> = (0..pages * PAGE_SLOTS).flat_map(line).flatten().collect();
        let mut layer = Self {
            rig: Rig::new(backend, MOST_ROWS, 64)?,
            design,
            qkv: Qkv { query: query.on(backend)?, key: key.on(backend)?, value: value.on(backend)? },
            plain: [query, key, value],
            rope: backend.vector(&angles)?,
            angles,
            cache: backend.cache(&CacheShape { layers: 2, heads, pages })?,
            free_pages: Vec::new(),
        };
        layer.free_all_pages();
        Ok(layer)
    }

    /// Pages are handed out shuffled, and keep what they held.
    pub fn free_all_pages(&mut self) {
        self.free_pages = (0..self.design.pages as u32).collect();
        fastrand::Rng::with_seed(4).shuffle(&mut self.free_pages);
    }

    /// Extends each sequence in one pass, checks it, and returns each row's attention.
    pub fn extend(&mut self, work: &mut [(&mut Sequence, &[Node])]) -> Result<Vec<Vec<bf16>>> {
        let (mut batch, mut inputs, mut want) = (Batch::default(), Vec::new(), Vec::new());
        for (sequence, nodes) in work {
            let activations = |node: &Node| {
                seeded(node.token.into(), self.design.hidden, if node.token == POISON { f32::NAN } else { 1.0 })
            };
            let input = Matrix::rounded(self.design.hidden, nodes.iter().flat_map(activations));
            want.extend(self.extend_reference(sequence, nodes, &input));
            self.lay_out(&mut batch, sequence, nodes.len());
            inputs.extend(input.values);
        }

        let (backend, width) = (self.rig.backend, self.design.heads.query_width());
        let normed = self.rig.buffer(Extent::Rows, self.design.hidden, &inputs)?;
        let zeros = self.rig.buffer(Extent::Rows, self.design.hidden, &vec![bf16::ZERO; inputs.len()])?;
        let mut queries = self.rig.buffer(Extent::Rows, width, &[])?;
        let mut attended = self.rig.buffer(Extent::Rows, width, &[])?;
        self.rig.run(&batch, |batch| {
            backend.copy_pages(&mut self.cache, batch)?;
            backend.project_qkv(&mut queries, &mut self.cache, LAYER, &normed, &self.qkv, &self.rope, batch)?;
            backend.attend(&mut attended, &queries, &self.cache, LAYER, batch)?;
            // Zeros go to the same slots of the other layer, so that mixing the two up spoils the next pass.
            backend.project_qkv(&mut queries, &mut self.cache, 1 - LAYER, &zeros, &self.qkv, &self.rope, batch)
        })?;
        let got = backend.download(&attended, batch.rows.len())?;
        assert_near(&got, &want, &format!("{:?} over {:?}", self.design.heads, batch.spans.last()));
        Ok(got.chunks(width).map(Vec::from).collect())
    }

    fn extend_reference(&self, sequence: &mut Sequence, nodes: &[Node], input: &Matrix) -> Vec<Near> {
        let heads = self.design.heads;
        let [queries, keys, values] = self.plain.each_ref().map(|projection| projection.apply(input));
        let mut attended = Vec::new();
        for (row, node) in nodes.iter().enumerate() {
            let entry = sequence.entries.len();
            let parent = entry.checked_sub(node.back);
            let angles = &self.angles[sequence.lineage(parent).count() * heads.size..][..heads.size];
            let key = keys[row].chunks(heads.size).flat_map(|head| reference::rope(head, angles));
            let value = values[row].iter().copied().map(Near::stored_as_f16).collect();
            sequence.entries.push(Rc::new(Entry { parent, key: key.map(Near::stored_as_f16).collect(), value }));

            for (head, query) in queries[row].chunks(heads.size).enumerate() {
                let start = head / heads.group() * heads.size;
                let path = sequence.lineage(Some(entry)).map(|entry| &sequence.entries[entry]);
                let seen: Vec<_> =
                    path.map(|e| (&e.key[start..][..heads.size], &e.value[start..][..heads.size])).collect();
                attended.extend(reference::attend(&reference::rope(query, angles), &seen));
            }
        }
        attended
    }

    /// Adds a span for the sequence's last `rows` entries.
    fn lay_out(&mut self, batch: &mut Batch, sequence: &mut Sequence, rows: usize) {
        let mut new_page = || self.free_pages.pop().expect("the design has pages enough for its test");
        if std::mem::take(&mut sequence.shares_last_page) {
            let (last, to) = (sequence.pages.len() - 1, new_page());
            batch.copies.push(PageCopy { from: std::mem::replace(&mut sequence.pages[last], to), to });
        }
        let (len, trunk) = (sequence.entries.len(), sequence.trunk());
        sequence.pages.resize_with(len.div_ceil(PAGE_SLOTS), new_page);
        batch.spans.push(Span {
            first_row: batch.rows.len() as u32,
            rows: rows as u32,
            first_entry: (len - rows) as u32,
            first_page: batch.pages.len() as u32,
            trunk: trunk as u32,
            first_subtree_end: batch.subtree_ends.len() as u32,
        });
        batch.pages.extend(&sequence.pages);
        batch.subtree_ends.extend((trunk..len).map(|root| sequence.subtree_end(root) as u32));
        batch.rows.extend((len - rows..len).map(|entry| Row {
            token: 0,
            position: sequence.lineage(Some(entry)).count() as u32 - 1,
            slot: sequence.pages[entry / PAGE_SLOTS] * PAGE_SLOTS as u32 + (entry % PAGE_SLOTS) as u32,
        }));
    }

    /// A new sequence of `nodes`, computed `chunk` at a time, with each one's attention.
    pub fn prefill(&mut self, nodes: &[Node], chunk: usize) -> Result<(Sequence, Vec<Vec<bf16>>)> {
        let (mut sequence, mut attended) = (Sequence::default(), Vec::new());
        for nodes in nodes.chunks(chunk) {
            attended.extend(self.extend(&mut [(&mut sequence, nodes)])?);
        }
        Ok((sequence, attended))
    }
}
