//! The tensors of a set of GGUF files, lent under their Hugging Face names and in that order of rows.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use memmap2::MmapOptions;

use super::GET_AGAIN;
use super::shard::Shard;
use crate::backend::{Dtype, Tensor};
use crate::model::safetensors::map;
use crate::model::{Architecture, Config, Slot, Weights};

/// What each of RoPE's frequencies is divided by, in a model with llama3's scaling.
const ROPE_DIVISORS: &str = "rope_freqs.weight";

pub struct GgufWeights {
    shards: Vec<Shard>,
    tensors: HashMap<String, Stored>,
}

struct Stored {
    shard: usize,
    offset: u64,
    dtype: Dtype,
    shape: [usize; 2],
    /// The head size, for a matrix whose rows the converter has reordered within each head.
    interleaved: Option<usize>,
}

impl GgufWeights {
    /// Matches the tensors with those that `config` implies, once it has what only they can tell.
    pub(super) fn new(shards: Vec<Shard>, config: &mut Config) -> Result<Self> {
        let place = shards[0].path.display();
        let mut listed = BTreeMap::new();
        for (index, shard) in shards.iter().enumerate() {
            listed.extend(shard.tensors.iter().map(|tensor| (tensor.name(), (index, tensor))));
        }
        let (found, total) = (listed.len() as i64, shards[0].split.tensors.filter(|_| shards.len() > 1));
        if let Some(total) = total.filter(|&total| total != found) {
            bail!(
                "{place}: the shards hold {found} tensors, not the {total} that it lists; take all from the same set"
            );
        }

        config.tied_head = !listed.contains_key("output.weight");
        let mut slots = config.slots();
        if listed.contains_key(ROPE_DIVISORS) {
            let (name, columns) = (ROPE_DIVISORS.to_owned(), config.rope_frequencies.len());
            slots.push(Slot { gguf_name: name.clone(), name, rows: 1, columns });
        }
        let mut tensors = HashMap::new();
        for Slot { name, gguf_name, rows, columns } in slots {
            let (index, tensor) = listed
                .remove(gguf_name.as_str())
                .with_context(|| format!("{place}: it has no {gguf_name}, which its metadata implies; {GET_AGAIN}"))?;
            let (shard, found) = (&shards[index], tensor.shape().dims());
            // GGUF lists the innermost dimension first.
            let implied = &[columns as u64, rows as u64][..if rows == 1 { 1 } else { 2 }];
            let (dtype, place) = (shard.dtype(tensor)?, shard.path.display());
            ensure!(
                found == implied && columns.is_multiple_of(dtype.block_weights()),
                "{place}: {gguf_name} is {found:?} of {dtype}, but its metadata implies {implied:?}; {GET_AGAIN}"
            );
            let is_rotated = gguf_name.ends_with("attn_q.weight") || gguf_name.ends_with("attn_k.weight");
            let interleaved = (is_rotated && config.architecture == Architecture::Llama).then_some(config.heads.size);
            let offset = shard.data_start + tensor.data_offset();
            tensors.insert(name, Stored { shard: index, offset, dtype, shape: [rows, columns], interleaved });
        }
        if let Some(name) = listed.keys().next() {
            bail!("{place}: the tensor {name:?} is not supported, and would change the result; use another model");
        }

        let weights = Self { shards, tensors };
        weights.scale_rope(&mut config.rope_frequencies)?;
        Ok(weights)
    }

    fn scale_rope(&self, frequencies: &mut [f32]) -> Result<()> {
        if !self.tensors.contains_key(ROPE_DIVISORS) {
            return Ok(());
        }
        self.with_tensor(ROPE_DIVISORS, 1, frequencies.len(), &mut |divisors| {
            frequencies.iter_mut().zip(divisors.to_f32()).for_each(|(frequency, divisor)| *frequency /= divisor);
            Ok(())
        })
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.shards.iter().map(|shard| shard.path.clone()).collect()
    }
}

impl Weights for GgufWeights {
    fn quantised_as(&self, name: &str, _columns: usize) -> Option<Dtype> {
        self.tensors.get(name).map(|stored| stored.dtype).filter(|dtype| dtype.is_quantised())
    }

    /// Maps only this tensor and only for the call, so that the file does not stay resident beside the device's copy.
    fn with_tensor(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
        use_it: &mut dyn FnMut(&Tensor) -> Result<()>,
    ) -> Result<()> {
        let stored = self.tensors.get(name).filter(|stored| stored.shape == [rows, columns]);
        let stored = stored.with_context(|| format!("the model has no {name} of [{rows}, {columns}]"))?;
        let (shard, dtype) = (&self.shards[stored.shard], stored.dtype);
        let mut part = MmapOptions::new();
        part.offset(stored.offset).len(dtype.bytes(rows * columns)).populate();
        let bytes = map(&shard.file, &part).with_context(|| format!("{}: cannot map {name}", shard.path.display()))?;
        let reordered = stored.interleaved.map(|head_size| split_halves(&bytes, dtype.bytes(columns), head_size));
        use_it(&Tensor { dtype, rows, columns, bytes: reordered.as_deref().unwrap_or(&bytes) })
    }
}

/// llama.cpp rotates a head's neighbouring rows together, and the forward pass rotates its halves. So each head's even
/// rows come first, then its odd ones. Whole rows move, which leaves their blocks as they are.
fn split_halves(bytes: &[u8], row_bytes: usize, head_size: usize) -> Vec<u8> {
    let mut reordered = Vec::with_capacity(bytes.len());
    for head in bytes.chunks_exact(head_size * row_bytes) {
        let rows = head.chunks_exact(row_bytes);
        rows.clone().step_by(2).chain(rows.skip(1).step_by(2)).for_each(|row| reordered.extend_from_slice(row));
    }
    reordered
}
