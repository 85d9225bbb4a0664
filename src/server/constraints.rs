//! Compiled schemas, patterns and grammars, kept for the requests that bring the same again.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::error::{ApiError, Result};
use super::metrics::Metrics;
use crate::constraint::{Compiled, Compiler, Grammar, Source, Trie};
use crate::engine::Engine;
use crate::engine::decode::{Constraint, ForcedTokens};

const MOST_KEPT: usize = 512;
const MAX_KEPT_BYTES: usize = 256 << 20;

/// The masks of one request's tries.
pub const MAX_MASK_BYTES: usize = 64 << 20;

/// A generous guess at what a compiled constraint holds, besides masks, for each byte of its source.
const BYTES_A_SOURCE_BYTE: usize = 32;

/// Enough for a slow schema not to hold up the next, and few enough to leave the passes their cores.
const MOST_COMPILING: usize = 4;

#[derive(Clone)]
pub enum Ready {
    Trie(Arc<KeptTrie>),
    Grammar(Arc<Grammar>),
}

/// Its masks go on the device with its first request, and may leave when this is dropped.
pub struct KeptTrie {
    trie: Arc<Trie>,
    on_device: OnceLock<Arc<Constraint>>,
}

pub struct Constraints {
    compiler: Compiler,
    /// The last used is last.
    kept: Mutex<VecDeque<Arc<Entry>>>,
    compiling: Semaphore,
    metrics: Arc<Metrics>,
}

struct Entry {
    digest: [u8; 32],
    source_bytes: usize,
    /// Requests that come while it is being compiled wait here. A refusal is kept too.
    outcome: OnceLock<std::result::Result<Ready, String>>,
}

impl Constraints {
    pub fn new(compiler: Compiler, metrics: Arc<Metrics>) -> Self {
        Self { compiler, kept: Mutex::default(), compiling: Semaphore::new(MOST_COMPILING), metrics }
    }

    /// Blocks while it compiles. `param` is the field that the source came from.
    pub fn get(&self, source: &Source, param: &str) -> Result<Ready> {
        let entry = self.entry(&source.key());
        let outcome = entry.outcome.get_or_init(|| self.compile(source).map_err(|error| format!("{error:#}")));
        self.drop_least_used();
        outcome.clone().map_err(|cause| ApiError::invalid(param, cause))
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<Arc<Entry>>> {
        self.kept.lock().expect("nothing panics while it holds the list")
    }

    fn entry(&self, key: &str) -> Arc<Entry> {
        let digest = Sha256::digest(key).into();
        let mut kept = self.kept();
        let found = kept.iter().position(|entry| entry.digest == digest).and_then(|index| kept.remove(index));
        let entry =
            found.unwrap_or_else(|| Arc::new(Entry { digest, source_bytes: key.len(), outcome: OnceLock::new() }));
        kept.push_back(entry.clone());
        entry
    }

    fn compile(&self, source: &Source) -> anyhow::Result<Ready> {
        let _turn = Handle::current().block_on(self.compiling.acquire())?;
        self.metrics.compilations.inc();
        Ok(match self.compiler.compile(source)? {
            Compiled::Grammar(grammar) => Ready::Grammar(grammar),
            Compiled::Trie(trie) => {
                anyhow::ensure!(
                    trie.mask_bytes() <= MAX_MASK_BYTES,
                    "its masks need {} MiB, and a request may have {}; use fewer values, or codes such as \"P0001\"",
                    trie.mask_bytes().div_ceil(1 << 20),
                    MAX_MASK_BYTES >> 20
                );
                Ready::Trie(Arc::new(KeptTrie { trie, on_device: OnceLock::new() }))
            }
        })
    }

    fn drop_least_used(&self) {
        let mut kept = self.kept();
        while kept.len() > MOST_KEPT || kept.iter().map(|entry| entry.bytes()).sum::<usize>() > MAX_KEPT_BYTES {
            kept.pop_front();
        }
        self.metrics.kept_constraints.set(kept.len() as i64);
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        let masks = if let Some(Ok(Ready::Trie(kept))) = self.outcome.get() { kept.trie.mask_bytes() } else { 0 };
        masks + self.source_bytes * BYTES_A_SOURCE_BYTE
    }
}

impl KeptTrie {
    pub fn mask_bytes(&self) -> usize {
        self.trie.mask_bytes()
    }

    pub fn on_device(&self, engine: &mut Engine) -> Result<Arc<Constraint>> {
        if let Some(constraint) = self.on_device.get() {
            return Ok(constraint.clone());
        }
        let constraint = engine.constraint(self.trie.clone(), ForcedTokens::TakeNoStep).map_err(ApiError::internal)?;
        Ok(self.on_device.get_or_init(|| constraint).clone())
    }
}
