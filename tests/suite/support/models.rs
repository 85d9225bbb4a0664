//! The models that tests run on. `tests/fixtures/README.md` describes the tiny ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, bail};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;
use trieage::model::Checkpoint;

use super::harness::Skipped;

pub const TINY_MODELS: [&str; 3] = ["tiny-qwen2", "tiny-qwen3", "tiny-llama"];

/// The path of a file or a tiny model in `tests/fixtures`.
pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// What transformers gives for one of [`TINY_MODELS`] or `"smollm2-135m"`.
pub fn reference(model: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(fixture(&format!("references/{model}.json")))?)?)
}

pub fn smollm2_135m() -> Result<&'static str> {
    fetched("HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac")
}

pub fn smollm2_360m() -> Result<&'static str> {
    fetched("HuggingFaceTB/SmolLM2-360M-Instruct@a10cc1512eabd3dde888204e902eca88bddb4951")
}

/// The `--model` for a model on the hub, which is in the cache once this returns.
fn fetched(model: &'static str) -> Result<&'static str> {
    static ONE_DOWNLOAD_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_DOWNLOAD_AT_A_TIME.lock();
    match Checkpoint::open(model, &|_| {}).map_err(|error| format!("{error:#}")) {
        Ok(_) => Ok(model),
        Err(error) if error.contains("cannot download") || error.contains("HF_HUB_OFFLINE") => {
            bail!(Skipped("the model is not cached, and cannot be downloaded"))
        }
        Err(error) => bail!(error),
    }
}

/// A folder for `open_tokenizer` with Qwen2.5-0.5B's shape and real vocabulary, and no weights.
pub fn qwen_vocabulary() -> Result<&'static str> {
    const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/qwen-vocabulary");
    if !Path::new(FOLDER).join("config.json").exists() {
        bail!(Skipped("no Qwen vocabulary; run python3 tests/fixtures/qwen_vocabulary.py"));
    }
    Ok(FOLDER)
}

/// Problems reported against other engines, which are kept outside the project.
pub fn reported_cases() -> Result<Vec<Value>> {
    let Ok(cases) = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/cases/reports.jsonl")) else {
        bail!(Skipped("no ../shared/cases"));
    };
    Ok(cases.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// A copy of a tiny model in a temporary folder, for a test to change.
pub struct ModelCopy(TempDir);

/// A tensor as a safetensors file holds it.
pub struct StoredTensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl ModelCopy {
    pub fn of(model: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        for entry in fs::read_dir(fixture(model))? {
            let entry = entry?;
            fs::copy(entry.path(), folder.path().join(entry.file_name()))?;
        }
        Ok(Self(folder))
    }

    /// The value for `--model`.
    pub fn model(&self) -> &str {
        self.0.path().to_str().expect("temporary folders have UTF-8 names")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn edit_json(&self, file: &str, edit: impl FnOnce(&mut Value)) -> Result<()> {
        let mut content = serde_json::from_slice(&fs::read(self.file(file))?)?;
        edit(&mut content);
        Ok(fs::write(self.file(file), content.to_string())?)
    }

    /// Rewrites `model.safetensors`, so not for the model with shards.
    pub fn edit_tensors(&self, edit: impl FnOnce(&mut Vec<StoredTensor>)) -> Result<()> {
        let path = self.file("model.safetensors");
        let content = fs::read(&path)?;
        let stored = |(name, view): (String, TensorView)| StoredTensor {
            name,
            dtype: view.dtype(),
            shape: view.shape().to_vec(),
            bytes: view.data().to_vec(),
        };
        let mut tensors: Vec<_> = SafeTensors::deserialize(&content)?.tensors().into_iter().map(stored).collect();
        edit(&mut tensors);
        let views = tensors.iter().map(|t| Ok((&t.name, TensorView::new(t.dtype, t.shape.clone(), &t.bytes)?)));
        Ok(fs::write(path, safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?)?)
    }
}
