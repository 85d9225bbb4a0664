//! What a file of results depends on, kept beside it so that only the same job can resume it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::model::digest;

/// A hash for each part, such as the input, the task and the model.
#[derive(Default)]
pub struct Job(BTreeMap<String, Sha256>);

impl Job {
    pub fn add(&mut self, part: &str, description: impl AsRef<[u8]>) {
        self.0.entry(part.into()).or_default().update(description);
    }

    pub fn add_file(&mut self, part: &str, path: &Path) -> Result<()> {
        self.add(part, digest(Sha256::new(), path)?);
        Ok(())
    }

    fn hashes(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(part, hash)| (part.clone(), hex::encode(hash.clone().finalize()))).collect()
    }

    pub(super) fn save_beside(&self, results: &Path) -> Result<()> {
        let path = path_beside(results);
        fs::write(&path, serde_json::to_string(&self.hashes())?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn check_beside(&self, results: &Path) -> Result<()> {
        let path = path_beside(results);
        let saved =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<BTreeMap<String, String>>(&bytes).ok());
        let saved = saved
            .with_context(|| format!("{}, which says what job wrote it, is missing or damaged", path.display()))?;
        let changed: Vec<_> = self
            .hashes()
            .into_iter()
            .filter(|(part, hash)| saved.get(part) != Some(hash))
            .map(|(part, _)| part)
            .collect();
        ensure!(changed.is_empty(), "the {} changed since it was started", changed.join(" and the "));
        Ok(())
    }
}

/// `.results.csv.job`
fn path_beside(results: &Path) -> PathBuf {
    results.with_file_name(format!(".{}.job", results.file_name().unwrap_or_default().to_string_lossy()))
}
