//! One model's folder in the cache that all Hugging Face tools share.
//!
//! `refs/REVISION` holds a commit, `snapshots/COMMIT/FILE` links to `blobs/HASH`, and a blob is named by its content.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::Digest;

pub(super) struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    pub fn of(model: &str) -> Self {
        Self::within(&hf_hub::resolve_cache_dir(), model)
    }

    pub fn within(root: &Path, model: &str) -> Self {
        Self { folder: root.join(format!("models--{}", model.replace('/', "--"))) }
    }

    /// The commit that `revision` is, or stood for when it was last downloaded.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.folder.join("refs").join(revision));
        Some(named.as_deref().unwrap_or(revision).trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        if revision == commit {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        fs::create_dir_all(path.parent().expect("a ref is inside refs/"))?;
        fs::write(path, commit)
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    /// Waits until no other trieage process is downloading this model, and keeps them out until the file is dropped.
    pub fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let file = File::create(self.folder.join(".trieage.lock"))?;
        file.lock()?;
        Ok(file)
    }

    /// Moves a checked file to its final name.
    pub fn insert(&self, checked: &Path, hash: &str, commit: &str, file: &str) -> io::Result<()> {
        let (blob, link) = (self.blobs().join(hash), self.snapshot(commit).join(file));
        fs::create_dir_all(self.blobs())?;
        fs::create_dir_all(link.parent().expect("a file is inside its snapshot"))?;
        // Without this, a power cut could leave the name on the disk and not the content.
        File::options().write(true).open(checked)?.sync_all()?;
        fs::rename(checked, &blob)?;
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        #[cfg(unix)]
        return std::os::unix::fs::symlink(format!("{}blobs/{hash}", "../".repeat(1 + file.split('/').count())), link);
        #[cfg(not(unix))]
        fs::hard_link(blob, link)
    }
}

/// Whether the hub could use this as a name, a revision or a file. It then also stays inside the cache's folder.
pub(super) fn is_hub_path(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed))
}

pub(super) fn is_commit(text: &str) -> bool {
    is_hexadecimal(text, 40)
}

fn is_hexadecimal(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The SHA-256 of a large file in a cache, from the name of its blob.
pub(super) fn named_sha256(path: &Path) -> Option<String> {
    let blob = fs::canonicalize(path).ok()?;
    let name = blob.file_name()?.to_str()?;
    (blob.parent()?.ends_with("blobs") && is_hexadecimal(name, 64)).then(|| name.to_owned())
}

/// Feeds a file to `hasher`, and gives the sum in hexadecimal.
pub(crate) fn digest(mut hasher: impl Digest, path: &Path) -> Result<String> {
    let cannot_read = || format!("cannot read {}", path.display());
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path).with_context(cannot_read)?);
    loop {
        let chunk = reader.fill_buf().with_context(cannot_read)?;
        let length = chunk.len();
        if length == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(chunk);
        reader.consume(length);
    }
}
