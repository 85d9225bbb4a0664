//! Weights in one safetensors file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::{Mmap, MmapOptions};
use safetensors::tensor::Metadata;
use safetensors::{SafeTensorError, SafeTensors};
use serde::Deserialize;

use super::Weights;
use super::json::{read_json, refuse_lfs_pointer};
use crate::backend::{Dtype, Tensor};

pub(super) const SINGLE_FILE: &str = "model.safetensors";
pub(super) const INDEX_FILE: &str = "model.safetensors.index.json";

pub struct Safetensors {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    data_start: usize,
    tensors: Metadata,
}

/// The files that an index names, in order.
pub(super) fn shard_names(index: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<String> = read_json::<Index>(index)?.weight_map.into_values().collect();
    if let Some(name) = names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        bail!("{}: the shard {name:?} is not a file beside the index; get the index again", index.display());
    }
    Ok(names)
}

impl Safetensors {
    /// Reads the headers, and checks that each file is as long as its header says.
    pub(super) fn open(folder: &Path, paths: &[PathBuf]) -> Result<Self> {
        let shards = paths.iter().map(|path| Shard::open(path).with_context(|| path.display().to_string()));
        Ok(Self { folder: folder.to_owned(), shards: shards.collect::<Result<_>>()? })
    }
}

impl Weights for Safetensors {
    fn quantised_as(&self, _name: &str, _columns: usize) -> Option<Dtype> {
        None
    }

    /// Maps only this tensor and only for the call, so that the file does not stay resident beside the device's copy.
    fn with_tensor(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
        use_it: &mut dyn FnMut(&Tensor) -> Result<()>,
    ) -> Result<()> {
        const SAME_MODEL: &str = "take config.json and the weights from the same model";
        let Some((shard, info)) = self.shards.iter().find_map(|shard| Some((shard, shard.tensors.info(name)?))) else {
            bail!("{}: the weights have no {name}, which config.json implies; {SAME_MODEL}", self.folder.display());
        };
        let place = shard.path.display();
        let dtype = match info.dtype {
            safetensors::Dtype::BF16 => Dtype::Bf16,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::F32 => Dtype::F32,
            other => bail!("{place}: {name} is {other}, expected BF16, F16 or F32; use an unquantised checkpoint"),
        };
        let shape = if rows == 1 { &[columns][..] } else { &[rows, columns] };
        ensure!(
            info.shape == shape,
            "{place}: {name} is {:?}, but config.json implies {shape:?}; {SAME_MODEL}",
            info.shape
        );

        let (start, end) = info.data_offsets;
        let mut part = MmapOptions::new();
        part.offset((shard.data_start + start) as u64).len(end - start).populate();
        let bytes = map(&shard.file, &part).with_context(|| format!("{place}: cannot map {name}"))?;
        use_it(&Tensor { dtype, rows, columns, bytes: &bytes })
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let bytes = map(&file, &MmapOptions::new())?;
        refuse_lfs_pointer(&bytes)?;
        let (header, tensors) = SafeTensors::read_metadata(&bytes).map_err(|error| {
            let cause = match error {
                SafeTensorError::HeaderTooSmall
                | SafeTensorError::InvalidHeaderLength
                | SafeTensorError::MetadataIncompleteBuffer => {
                    format!("the file is cut off or damaged: its {} bytes are not what its header lists", bytes.len())
                }
                other => format!("this is not a safetensors file ({other})"),
            };
            anyhow!("{cause}; delete it and download it again")
        })?;
        Ok(Self { path: path.to_owned(), file, data_start: size_of::<u64>() + header, tensors })
    }
}

pub(super) fn map(file: &File, part: &MmapOptions) -> std::io::Result<Mmap> {
    // SAFETY: the map is read-only and short-lived. It is sound unless another program rewrites the file meanwhile,
    // and hub clients never do: they rename whole files into place.
    unsafe { part.map(file) }
}
