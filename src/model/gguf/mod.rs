//! A model in one GGUF file or a split set: weights, shape, tokenizer and chat template together.

mod config;
pub(super) mod names;
mod shard;
mod vocabulary;
mod weights;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{ChatTemplate, Config, Tokenizer};
use shard::Shard;
pub use shard::is_gguf;
pub use weights::GgufWeights;

/// Stands in the way on from an error about a file's content.
const GET_AGAIN: &str = "the file is damaged, so delete it and download it again";

pub struct Gguf {
    pub config: Config,
    pub tokenizer: Tokenizer,
    pub chat: ChatTemplate,
    pub weights: GgufWeights,
}

impl Gguf {
    /// Reads the headers, and checks every tensor's type, shape and place. `find` gives the path of a later shard,
    /// and is asked only once the first has been found usable.
    pub fn open(first: &Path, find: impl Fn(usize) -> Result<PathBuf>) -> Result<Self> {
        let in_first = || first.display().to_string();
        let (shard, metadata) = Shard::open(first)?;
        let mut config = config::read(&metadata).with_context(in_first)?;
        let tokenizer = vocabulary::tokenizer(&metadata, &config, first)?;
        let chat = vocabulary::chat_template(&metadata).with_context(in_first)?;
        drop(metadata);
        shard.check_types()?;

        let (count, total) = (shard.split.count, shard.split.tensors);
        let named = names::shard_names(&first.to_string_lossy()).len();
        ensure!(
            count == named && shard.split.index == 0,
            "{}: it is shard {} of {count}, which its name does not say; name the shards NAME-00001-of-{count:05}.gguf \
             and so on",
            first.display(),
            shard.split.index + 1
        );
        let mut shards = vec![shard];
        for index in 1..count {
            let (shard, _) = Shard::open(&find(index)?)?;
            ensure!(
                (shard.split.index, shard.split.count, shard.split.tensors) == (index, count, total),
                "{}: it is not shard {} of the set that {} starts; take every shard from the same set",
                shard.path.display(),
                index + 1,
                first.display()
            );
            shard.check_types()?;
            shards.push(shard);
        }
        let weights = GgufWeights::new(shards, &mut config)?;
        Ok(Self { config, tokenizer, chat, weights })
    }
}

/// From the first shard alone, whatever its tensors are. The shape leaves out what only the tensors tell.
pub fn open_tokenizer(first: &Path) -> Result<(Config, Tokenizer)> {
    let (_, metadata) = Shard::open(first)?;
    let config = config::read(&metadata).with_context(|| first.display().to_string())?;
    let tokenizer = vocabulary::tokenizer(&metadata, &config, first)?;
    Ok((config, tokenizer))
}
