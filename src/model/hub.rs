//! Downloads from the Hugging Face hub.
//!
//! hf-hub gives a file its final name without checking its length, its hash or even the response's status. So it
//! downloads into a cache of its own, and only a checked file moves to the shared one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::cache::{self, Cache, is_hub_path};

/// How far one file's download is, in bytes. The first report has `done` at 0 and the last at `total`.
#[derive(Clone, Copy, Debug)]
pub struct Download<'a> {
    pub file: &'a str,
    pub done: u64,
    pub total: u64,
}

pub type Progress<'a> = &'a dyn Fn(Download);

const DEFAULT_TIMEOUT_SECONDS: u64 = 60;

/// One commit of one model on the hub.
pub(super) struct Hub<'a> {
    name: String,
    pub commit: String,
    files: Vec<RepoTreeEntry>,
    repository: HFRepositorySync<RepoTypeModel>,
    cache: Cache,
    /// The root of hf-hub's own cache, on the same disk as the shared one.
    staging: PathBuf,
    progress: Progress<'a>,
}

impl<'a> Hub<'a> {
    pub fn connect(name: &str, revision: &str, progress: Progress<'a>) -> Result<Self> {
        let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        ensure!(
            !["1", "true", "yes", "on"].contains(&offline.as_str()),
            "{name}@{revision} is not whole in the cache and HF_HUB_OFFLINE is set; unset it, or give --model a folder"
        );
        let cache = Cache::of(name);
        let staging = cache.folder.join(".trieage.incomplete");
        let explain = |error| anyhow!("cannot download {name}@{revision}: {}", explain(error));

        let seconds = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
        let timeout = Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS));
        let http = reqwest::Client::builder().user_agent(concat!("trieage/", env!("CARGO_PKG_VERSION")));
        let http = http.connect_timeout(timeout).read_timeout(timeout).build()?;
        let client = HFClient::builder().client(http).cache_dir(&staging).retry_max_attempts(2);
        let (owner, model) = hf_hub::split_id(name);
        let repository = client.build_sync().map_err(explain)?.model(owner, model);

        let commit = repository.info().revision(revision).send().map_err(explain)?.sha;
        let commit = commit.filter(|commit| cache::is_commit(commit));
        let commit = commit.with_context(|| format!("the hub names no commit for {name}; check HF_ENDPOINT"))?;
        let files = repository.list_tree().revision(&commit).recursive(true).send().map_err(explain)?;
        cache.set_commit(revision, &commit).with_context(|| cannot_write(&cache))?;
        Ok(Self { name: name.to_owned(), commit, files, repository, cache, staging, progress })
    }

    /// Those at most one folder down whose names are safe to store and to print.
    pub fn file_names(&self) -> Vec<String> {
        let paths = self.files.iter().filter_map(|entry| match entry {
            RepoTreeEntry::File { path, .. } => Some(path),
            _ => None,
        });
        paths.filter(|path| is_hub_path(path) && path.split('/').count() <= 2).cloned().collect()
    }

    /// Puts `file` in the cache's snapshot, if the model has one of that name.
    pub fn download(&self, file: &str) -> Result<()> {
        let Some((size, git_hash)) = self.files.iter().find_map(|entry| match entry {
            RepoTreeEntry::File { path, size, oid, lfs, .. } if path == file => {
                Some((*size, lfs.is_none().then_some(oid.as_str())))
            }
            _ => None,
        }) else {
            return Ok(());
        };
        let _lock = self.cache.lock().with_context(|| cannot_write(&self.cache))?;
        if self.cache.snapshot(&self.commit).join(file).exists() {
            return Ok(());
        }
        // Failing to clear is no reason to stop: whatever is left gets checked like a new download.
        let clear_staging = || fs::remove_dir_all(&self.staging).ok();
        clear_staging();
        let result = self.transfer(file, size).and_then(|staged| {
            let hash = check(&staged, size, git_hash)?;
            self.cache.insert(&staged, &hash, &self.commit, file).with_context(|| cannot_write(&self.cache))
        });
        clear_staging();
        result.with_context(|| format!("cannot download {file} of {}", self.name))
    }

    /// Downloads to the staging cache, and returns the blob, which is named by the hash that the hub gave.
    fn transfer(&self, file: &str, total: u64) -> Result<PathBuf> {
        let report = |done| (self.progress)(Download { file, done, total });
        let (sender, bytes_done) = mpsc::channel();
        let (repository, commit) = (&self.repository, &self.commit);
        report(0);
        std::thread::scope(|scope| {
            let worker = scope
                .spawn(|| repository.download_file().filename(file).revision(commit).progress(Relay(sender)).send());
            bytes_done.iter().filter(|done| (1..total).contains(done)).for_each(report);
            worker.join().expect("the download thread does not panic").map_err(|error| anyhow!(explain(error)))
        })?;
        report(total);
        let mut blobs = fs::read_dir(Cache::within(&self.staging, &self.name).blobs())?;
        Ok(blobs.next().context("nothing arrived; try again")??.path())
    }
}

/// Checks a download against the hub's word, and returns its hash: for a large file the SHA-256, and for a small one
/// the Git hash, which is all that the hub has.
fn check(staged: &Path, size: u64, git_hash: Option<&str>) -> Result<String> {
    let arrived = fs::metadata(staged)?.len();
    ensure!(arrived == size, "{arrived} bytes arrived, but the hub lists {size}; nothing was kept, so try again");
    let (kind, found, expected) = match git_hash {
        Some(hash) => {
            let found = cache::digest(Sha1::new_with_prefix(format!("blob {size}\0")), staged)?;
            ("Git hash", found, hash.to_owned())
        }
        None => {
            let hash = cache::named_sha256(staged).context("the hub gives no SHA-256 for it; check HF_ENDPOINT")?;
            ("SHA-256", cache::digest(Sha256::new(), staged)?, hash)
        }
    };
    ensure!(found == expected, "its {kind} is {found}, but the hub lists {expected}; nothing was kept, so try again");
    Ok(found)
}

fn cannot_write(cache: &Cache) -> String {
    format!("cannot write to {} (HF_HUB_CACHE chooses another place)", cache.folder.display())
}

/// The cause of a failed request, and the way on.
fn explain(error: HFError) -> String {
    const ACCESS: &str = "if the model is private or gated, get access on its page and set HF_TOKEN";
    const FOLDER: &str = "or give --model another name or a folder";
    match error {
        // The hub also answers 401 for a name that does not exist.
        HFError::AuthRequired { .. } => format!("the hub refused (401); check the name; {ACCESS}, {FOLDER}"),
        HFError::Forbidden { .. } => format!("the hub or a proxy refused (403); {ACCESS}, {FOLDER}"),
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } | HFError::EntryNotFound { .. } => {
            format!("the hub does not have it (404); check the name and the revision, {FOLDER}")
        }
        HFError::RateLimited { .. } => "the hub is limiting requests (429); wait a while, or set HF_TOKEN".to_owned(),
        HFError::Http { context } => format!("the hub answered {}; try again later", context.status),
        HFError::Request { source, .. } => {
            let what = if source.is_body() || source.is_decode() { "the transfer was cut off" } else { "no answer" };
            let cause = anyhow!(source).root_cause().to_string();
            format!("{what} from the hub ({cause}); check the network and HF_ENDPOINT and try again, {FOLDER}")
        }
        HFError::Io(error) => format!("{error}; make room in the cache, or set HF_HUB_CACHE to another place"),
        other => format!("{}; check HF_ENDPOINT and try again", other.to_string().replace('\n', " ")),
    }
}

/// Carries byte counts from hf-hub's threads to the caller's.
struct Relay(mpsc::Sender<u64>);

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        let done = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.first().map(|file| file.bytes_completed)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => Some(*bytes_completed),
            _ => None,
        };
        if let Some(done) = done {
            self.0.send(done).ok();
        }
    }
}
