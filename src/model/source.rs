//! Turns `--model` into files in a folder: the user's own, or a snapshot in the hub's cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Progress;
use super::cache::{Cache, is_hub_path};
use super::gguf::{is_gguf, names};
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
    /// The files of a GGUF model, in order; none for a checkpoint of safetensors.
    shards: Vec<String>,
    /// Only where the cache lacks something.
    hub: Option<Hub<'a>>,
}

impl<'a> Source<'a> {
    pub fn open(model: &str, need: Need, progress: Progress<'a>) -> Result<Self> {
        let path = Path::new(model);
        let local = |folder: &Path, shards| Self {
            name: model.into(),
            revision: None,
            folder: folder.into(),
            shards,
            hub: None,
        };
        if path.is_dir() {
            return Ok(local(path, Vec::new()));
        }
        if let (true, Some(folder), Some(file)) = (is_gguf(path), path.parent(), path.file_name()) {
            ensure!(
                path.is_file(),
                "there is no file {model:?}; check the path, or give a hub name as OWNER/NAME:QUANT"
            );
            return Ok(local(folder, names::shard_names(&file.to_string_lossy())));
        }
        ensure!(
            !path.exists(),
            "{model} is a file, but not GGUF; give --model the folder that holds {CONFIG_FILE} and the weights"
        );
        Self::on_hub(model, need, progress)
    }

    fn on_hub(model: &str, need: Need, progress: Progress<'a>) -> Result<Self> {
        let (pinned, quantisation) = model.split_once(':').map_or((model, None), |(name, rest)| (name, Some(rest)));
        let (name, revision) = pinned.split_once('@').unwrap_or((pinned, "main"));
        ensure!(
            name.split('/').count() == 2 && is_hub_path(name),
            "there is no folder {model:?}; give --model a model's folder, a GGUF file, or a hub name as \
             OWNER/NAME[@REVISION][:QUANT]"
        );
        ensure!(is_hub_path(revision), "{revision:?} is not a revision; put a branch, tag or commit after the @");
        if let Some(text) = quantisation {
            ensure!(
                is_hub_path(text),
                "{text:?} is not a quantisation; write OWNER/NAME[@REVISION]:Q4_K_M or the like"
            );
            names::refuse_unsupported(text)?;
        }

        let cache = Cache::of(name);
        let source = |commit: String, shards, hub| Self {
            name: quantisation.map_or(name.into(), |quantisation| format!("{name}:{quantisation}")),
            folder: cache.snapshot(&commit),
            revision: Some(commit),
            shards,
            hub,
        };
        let shards_among = |files: &[String]| quantisation.map_or(Ok(Vec::new()), |text| names::choose(files, text));
        if let Some(commit) = cache.commit(revision)
            && let Ok(shards) = shards_among(&files_in(&cache.snapshot(&commit)))
            && need.is_met(&cache.snapshot(&commit), &shards)
        {
            return Ok(source(commit, shards, None));
        }
        // `models/qwne` has the form of a hub name, but beside a folder `models` it is more likely a slip.
        let hub = Hub::connect(name, revision, progress).map_err(|error| match Path::new(name).parent() {
            Some(parent) if parent.is_dir() => error.context(format!("there is no folder {model:?}")),
            _ => error,
        })?;
        let shards = shards_among(&hub.file_names()).with_context(|| name.to_owned())?;
        Ok(source(hub.commit.clone(), shards, Some(hub)))
    }

    pub fn is_gguf(&self) -> bool {
        !self.shards.is_empty()
    }

    pub fn shard(&self, index: usize) -> Result<PathBuf> {
        let (file, count) = (&self.shards[index], self.shards.len());
        self.find(file)?.filter(|path| path.is_file()).with_context(|| {
            let path = self.folder.join(file);
            format!("{} is missing; put all {count} shards of the model in one folder", path.display())
        })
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
        if let Some(path) = self.find(file)? {
            return Ok(path);
        }
        let (name, files) = (&self.name, self.hub.as_ref().map_or_else(|| files_in(&self.folder), Hub::file_names));
        match (names::quantisations(&files).join(", "), &self.hub) {
            (found, _) if found.is_empty() => {
                bail!("{name} has no {file}; use a whole checkpoint, as transformers saves it")
            }
            (found, Some(_)) => bail!("{name} has no {file}, but GGUF files; write {name}:QUANT with one of {found}"),
            (_, None) => bail!("{name} has no {file}, but GGUF files; give --model the path of one"),
        }
    }
}

impl Need {
    /// Whether a snapshot can be used without asking the hub. The tokenizer and the weights are downloaded after the
    /// optional files that go with them, so once they are here, what is absent does not exist.
    fn is_met(self, snapshot: &Path, gguf_shards: &[String]) -> bool {
        let has = |file: &str| snapshot.join(file).exists();
        if let [first, rest @ ..] = gguf_shards {
            return has(first) && (self == Self::Tokenizer || rest.iter().all(|shard| has(shard)));
        }
        let has_shards =
            || shard_names(&snapshot.join(INDEX_FILE)).is_ok_and(|names| names.iter().all(|name| has(name)));
        let has_rest = || (has(TOKENIZER_CONFIG_FILE) || has(TEMPLATE_FILE)) && (has(SINGLE_FILE) || has_shards());
        has(CONFIG_FILE) && has(TOKENIZER_FILE) && (self == Self::Tokenizer || has_rest())
    }
}

/// The names of what is in a folder and in its subfolders, where large models keep their shards.
fn files_in(folder: &Path) -> Vec<String> {
    let list = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = list(folder.into()).flat_map(|path| list(path.clone()).chain([path]));
    paths.filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_str()?.to_owned())).collect()
}
