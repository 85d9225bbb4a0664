//! The bitmask of each node of the trie. Equal masks are stored once.

use std::collections::HashMap;
use std::sync::OnceLock;

use anyhow::{Result, ensure};

use super::graph::{Graph, NodeId};
use crate::backend::Bitmask;

/// For the forks' masks, which all live on the device.
const MAX_BYTES: usize = 1 << 30;

/// The forks' masks are numbered first. A forced token needs no choice, so its mask is made only on demand.
pub struct Masks {
    index_of_node: Vec<Option<u32>>,
    of_forks: Vec<Bitmask>,
    forced_tokens: Vec<u32>,
    all: OnceLock<Vec<Bitmask>>,
    width: usize,
}

impl Masks {
    pub fn new(graph: &Graph, width: usize) -> Result<Self> {
        let mut index_of_node = vec![None; graph.nodes().len()];
        let mut index_of_set: HashMap<Vec<u32>, u32> = HashMap::new();
        let mut sets = Vec::new();
        let (forks, forced): (Vec<_>, Vec<_>) =
            graph.nodes().filter(|&node| !graph.edges(node).is_empty()).partition(|&node| graph.edges(node).len() > 1);
        for node in forks.into_iter().chain(forced) {
            let tokens = graph.edges(node).iter().map(|edge| edge.token).collect();
            let index = index_of_set.entry(tokens).or_insert_with_key(|tokens| {
                sets.push(tokens.clone());
                sets.len() as u32 - 1
            });
            index_of_node[node.index()] = Some(*index);
        }
        let highest = sets.iter().flatten().max().map_or(0, |&token| token as usize);
        ensure!(
            highest < width,
            "the tokenizer writes token {highest}, but the model scores only {width}; take both from the same model"
        );
        let forced_tokens = sets.split_off(sets.partition_point(|set| set.len() > 1)).concat();
        let bytes = sets.len() * mask_bytes(width);
        ensure!(
            bytes <= MAX_BYTES,
            "the trie's {} masks need {} MiB, and the limit is {} MiB; use fewer values, or codes such as \"P0001\"",
            sets.len(),
            bytes.div_ceil(1 << 20),
            MAX_BYTES >> 20
        );
        let of_forks = sets.into_iter().map(|set| Bitmask::new(width, set)).collect();
        Ok(Self { index_of_node, of_forks, forced_tokens, all: OnceLock::new(), width })
    }

    pub fn index_at(&self, node: NodeId) -> Option<usize> {
        self.index_of_node[node.index()].map(|index| index as usize)
    }

    pub fn of_forks(&self) -> &[Bitmask] {
        &self.of_forks
    }

    pub fn all(&self) -> &[Bitmask] {
        self.all.get_or_init(|| {
            let forced = self.forced_tokens.iter().map(|&token| Bitmask::new(self.width, [token]));
            self.of_forks.iter().cloned().chain(forced).collect()
        })
    }

    pub fn fork_bytes(&self) -> usize {
        self.of_forks.len() * mask_bytes(self.width)
    }
}

fn mask_bytes(width: usize) -> usize {
    width.div_ceil(32) * size_of::<u32>()
}
