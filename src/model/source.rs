//! Turns `--model` into a folder of files: the user's own, or a snapshot in the hub's cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Progress;
use super::cache::Cache;
use super::hub::Hub;
use super::safetensors::{INDEX_FILE, SINGLE_FILE, shard_names};

pub(super) const CONFIG_FILE: &str = "config.json";
pub(super) const TOKENIZER_FILE: &str = "tokenizer.json";
pub(super) const TOKENIZER_CONFIG_FILE: &str = "tokenizer_config.json";
pub(super) const TEMPLATE_FILE: &str = "chat_template.jinja";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Tokenizer,
    Everything,
}

pub(super) struct Source<'a> {
    pub name: String,
    pub revision: Option<String>,
    pub folder: PathBuf,
    /// Only where the cache lacks something.
    hub: Option<Hub<'a>>,
}

impl<'a> Source<'a> {
    pub fn open(model: &str, need: Need, progress: Progress<'a>) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(Self { name: model.to_owned(), revision: None, folder: path.to_owned(), hub: None });
        }
        ensure!(!path.exists(), "{model} is a file; give --model the folder that holds {CONFIG_FILE} and the weights");
        let (name, revision) = model.split_once('@').unwrap_or((model, "main"));
        ensure!(
            name.split('/').count() == 2 && is_hub_path(name),
            "there is no folder {model:?}; give --model a model's folder, or a hub name as OWNER/NAME[@REVISION]"
        );
        ensure!(is_hub_path(revision), "{revision:?} is not a revision; put a branch, tag or commit after the @");

        let cache = Cache::of(name);
        let (commit, hub) = match cache.commit(revision).filter(|commit| need.is_met(&cache.snapshot(commit))) {
            Some(commit) => (commit, None),
            None => {
                // `models/qwne` has the form of a hub name, but beside a folder `models` it is more likely a slip.
                let hub = Hub::connect(name, revision, progress).map_err(|error| match path.parent() {
                    Some(parent) if parent.is_dir() => error.context(format!("there is no folder {model:?}")),
                    _ => error,
                })?;
                (hub.commit.clone(), Some(hub))
            }
        };
        Ok(Self { name: name.to_owned(), folder: cache.snapshot(&commit), revision: Some(commit), hub })
    }

    /// The path of one of the model's files, downloaded if need be; `None` if the model has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        if let Some(hub) = self.hub.as_ref().filter(|_| !path.exists()) {
            hub.download(file)?;
        }
        Ok(path.exists().then_some(path))
    }

    pub fn require(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?
            .with_context(|| format!("{} has no {file}; use a whole checkpoint, as transformers saves it", self.name))
    }
}

impl Need {
    /// Whether a snapshot can be used without asking the hub. The tokenizer and the weights are downloaded after the
    /// optional files that go with them, so once they are here, what is absent does not exist.
    fn is_met(self, snapshot: &Path) -> bool {
        let has = |file: &str| snapshot.join(file).exists();
        let has_shards =
            || shard_names(&snapshot.join(INDEX_FILE)).is_ok_and(|names| names.iter().all(|name| has(name)));
        let has_rest = || (has(TOKENIZER_CONFIG_FILE) || has(TEMPLATE_FILE)) && (has(SINGLE_FILE) || has_shards());
        has(CONFIG_FILE) && has(TOKENIZER_FILE) && (self == Self::Tokenizer || has_rest())
    }
}

/// Whether the hub could use this as a name or a revision. It then also stays inside the cache's folder.
fn is_hub_path(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed))
}
