//! Fits a task's own examples on first use, and keeps the head for the next.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::examples::Examples;
use super::file::{HeadFile, VERSION};
use super::fit::{OnProgress, text_of};
use super::head::{Head, fingerprint};
use crate::model::Checkpoint;
use crate::task::Classifier;

/// Where the head of a task's examples came from.
pub enum Source {
    Cache,
    /// With the file that it was kept in, or why it could not be kept.
    Fit(Result<PathBuf>),
}

impl Classifier {
    /// Uses the head for the task's examples. A cached one that is damaged is fitted again.
    pub fn use_examples(&mut self, checkpoint: &Checkpoint, progress: OnProgress) -> Result<Source> {
        let task = self.prepared.task.clone();
        ensure!(!task.examples.is_empty(), "the task lists no \"examples\" to fit on; add some labelled ones");
        let examples = Examples::new(&task, &task.examples)?;
        let name = self.cache_name(checkpoint, &examples)?;
        let path = cache_folder().map(|folder| folder.join(name));
        if let Some(head) = path.as_ref().ok().and_then(|path| Head::read(path).ok()) {
            return self.install(head).map(|()| Source::Cache);
        }

        let head = self.fit(checkpoint, &examples, progress)?.head;
        let kept = path.and_then(|path| HeadFile::replacing(path.clone()).write(&head).map(|()| path));
        self.install(head).map(|()| Source::Fit(kept))
    }

    /// A hash of all that the head depends on. Devices round differently, so each has its own.
    fn cache_name(&self, checkpoint: &Checkpoint, examples: &Examples) -> Result<String> {
        let (task, device) = (&self.prepared.task, self.engine.describe());
        let path = device.details.iter().find(|(name, _)| *name == "path");
        let texts: Vec<_> = examples.tickets.iter().map(|ticket| text_of(ticket)).collect();
        let program = json!([env!("CARGO_PKG_VERSION"), VERSION, device.kind, path]);
        let model = fingerprint(&self.prepared, checkpoint)?;
        let all = json!([program, model, task.schema, task.prompt, task.shorten_to, texts, examples.labels]);
        Ok(format!("{}.safetensors", hex::encode(&Sha256::digest(all.to_string())[..16])))
    }
}

fn cache_folder() -> Result<PathBuf> {
    let named = |variable| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = || named("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let root = named("TRIEAGE_CACHE").or_else(|| Some(caches()?.join("trieage"))).context("there is no home folder")?;
    let folder = root.join("heads");
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}
