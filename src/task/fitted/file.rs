//! A head as one safetensors file: five tensors, a checksum, and a JSON description among the metadata.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::head::{About, Head};
use crate::backend::WIDTH_MULTIPLE;
use crate::task::Task;

/// Changes with the layout, and with anything that changes features: branches, weights, or how a message is found.
pub(super) const VERSION: u32 = 1;

/// The one key of the metadata. With several, their order would differ from run to run.
const KEY: &str = "trieage_head";

const CHECKSUM: &str = "sha256";
const TENSORS: [&str; 5] = ["means", "scales", "examples", "matrix", "bias"];

#[derive(Serialize, Deserialize)]
struct Description<A> {
    version: u32,
    task: SavedTask,
    #[serde(flatten)]
    about: A,
}

#[derive(Serialize, Deserialize)]
struct SavedTask {
    name: String,
    schema: Value,
    prompt: String,
    review_below: Option<f64>,
    max_tokens: Option<usize>,
    shorten_to: Option<usize>,
}

/// A place for a head that is known to take one. The head appears there whole, or not at all.
pub struct HeadFile(PathBuf);

impl HeadFile {
    /// Only an earlier head is ever replaced, and only with `overwrite`.
    pub fn at(path: &Path, overwrite: bool) -> Result<Self> {
        let mut start = Vec::new();
        let is_read = |start: &mut _| File::open(path).and_then(|file| file.take(64).read_to_end(start)).is_ok();
        let is_head = path.is_file()
            && is_read(&mut start)
            && (start.is_empty() || String::from_utf8_lossy(&start).contains(KEY));
        ensure!(is_head || !path.exists(), "{} exists and is not a head; name another file", path.display());
        ensure!(overwrite || start.is_empty(), "{} exists; name another file, or add --overwrite", path.display());
        let place = Self(path.to_owned());
        place.temporary().with_context(|| place.cannot_write())?;
        Ok(place)
    }

    /// Takes the place of whatever is there.
    pub(super) fn replacing(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn write(&self, head: &Head) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = self.temporary()?;
            file.write_all(&head.to_bytes()?)?;
            file.as_file().sync_all()?;
            Ok(file.persist(&self.0).map(drop)?)
        };
        write().with_context(|| self.cannot_write())
    }

    /// In the same folder, so that it can be renamed, and with the permissions of any new file.
    fn temporary(&self) -> Result<NamedTempFile> {
        let folder = self.0.parent().context("it is not a file's name")?;
        Ok(tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}

impl Head {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read the head {}", path.display()))?;
        Self::from_bytes(&bytes).with_context(|| path.display().to_string())
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause| anyhow!("the head is damaged or not a head ({cause:#}); make one with `trieage fit`");
        let (text, version) = description_in(bytes).map_err(damaged)?;
        ensure!(
            version == VERSION,
            "the head has format version {version}, but this program reads {VERSION}; fit again"
        );
        Self::parse(bytes, &text).map_err(damaged)
    }

    fn parse(bytes: &[u8], text: &str) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes)?;
        let tensors = TENSORS.iter().map(|name| Ok(file.tensor(name)?.data())).collect::<Result<Vec<_>>>()?;
        ensure!(file.tensor(CHECKSUM)?.data() == checksum(text, &tensors), "its checksum does not match");

        let Description {
            task: SavedTask { name, schema, prompt, review_below, max_tokens, shorten_to }, about, ..
        } = serde_json::from_str::<Description<About>>(text)?;
        let sizes = [about.hidden, about.columns];
        let is_size = |size: &usize| (1..1 << 20).contains(size) && size.is_multiple_of(WIDTH_MULTIPLE);
        ensure!(sizes.iter().all(is_size), "its sizes, {sizes:?}, are not a head's");
        let head = Self {
            task: Task { review_below, max_tokens, shorten_to, ..Task::from_schema(name, schema, Some(prompt))? },
            about,
            means: bytemuck::pod_collect_to_vec(tensors[0]),
            scales: bytemuck::pod_collect_to_vec(tensors[1]),
            examples: bytemuck::pod_collect_to_vec(tensors[2]),
            matrix: bytemuck::pod_collect_to_vec(tensors[3]),
            bias: bytemuck::pod_collect_to_vec(tensors[4]),
        };
        for (name, view) in TENSORS.iter().zip(head.views()?) {
            ensure!(file.tensor(name)? == view, "{name} does not fit its task");
        }
        Ok(head)
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        let Task { name, schema, prompt, review_below, max_tokens, shorten_to, .. } = self.task.clone();
        let task = SavedTask { name, schema, prompt, review_below, max_tokens, shorten_to };
        let text = serde_json::to_string(&Description { version: VERSION, task, about: &self.about })?;
        let views = self.views()?;
        let sum = checksum(&text, &views.iter().map(TensorView::data).collect::<Vec<_>>());
        let tensors = TENSORS.into_iter().zip(views).chain([(CHECKSUM, TensorView::new(Dtype::U8, vec![32], &sum)?)]);
        Ok(safetensors::serialize(tensors, Some([(KEY.to_owned(), text)].into()))?)
    }

    /// In the order of [`TENSORS`]. An error where a length does not fit its shape.
    fn views(&self) -> Result<[TensorView<'_>; 5]> {
        let (shape, columns) = (self.shape(), self.about.columns);
        let rows = self.task.fields.iter().map(|field| field.values.len()).sum::<usize>() + 1;
        let floats =
            |values, shape: &[usize]| TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice::<f32, _>(values));
        let examples = vec![shape.fields, columns - 1, shape.field_width()];
        Ok([
            floats(&self.means, &[shape.blocks(), shape.hidden])?,
            floats(&self.scales, &[shape.blocks(), shape.hidden])?,
            TensorView::new(Dtype::F16, examples, bytemuck::cast_slice(&self.examples))?,
            floats(&self.matrix, &[rows, columns])?,
            floats(&self.bias, &[rows])?,
        ])
    }
}

/// The description's text, and the version that it states.
fn description_in(bytes: &[u8]) -> Result<(String, Value)> {
    let (_, header) = SafeTensors::read_metadata(bytes)?;
    let text = header.metadata().as_ref().and_then(|entries| entries.get(KEY)).context("it describes no task")?;
    Ok((text.clone(), serde_json::from_str::<Value>(text)?.get("version").context("it has no version")?.clone()))
}

fn checksum(description: &str, tensors: &[&[u8]]) -> Vec<u8> {
    tensors.iter().fold(Sha256::new_with_prefix(description), Sha256::chain_update).finalize().to_vec()
}
