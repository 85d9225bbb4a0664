//! Reads a checkpoint's JSON files.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    refuse_lfs_pointer(&bytes).with_context(|| path.display().to_string())?;
    serde_json::from_slice(&bytes).map_err(|error| {
        anyhow!("{}: {error}; the file is damaged or of an unsupported kind, so get it again", path.display())
    })
}

/// A clone made without Git LFS has a few lines of text in place of each large file.
pub(super) fn refuse_lfs_pointer(content: &[u8]) -> Result<()> {
    ensure!(
        !content.starts_with(b"version https://git-lfs"),
        "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder"
    );
    Ok(())
}
