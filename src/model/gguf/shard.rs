//! One GGUF file. The gguf-rs-lib crate parses its header, and allocates only for what it has really read.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use gguf_rs_lib::GGUFError;
use gguf_rs_lib::format::{GGUFTensorType, Metadata};
use gguf_rs_lib::reader::{GGUFFileReader, GGUFReaderConfig};
use gguf_rs_lib::tensor::TensorInfo;

use super::GET_AGAIN;
use crate::backend::Dtype;
use crate::model::json::refuse_lfs_pointer;

/// Three times what the largest vocabularies take, in the file and once read.
const MOST_METADATA_BYTES: usize = 64 << 20;

const TYPES: [(GGUFTensorType, Dtype); 9] = [
    (GGUFTensorType::F32, Dtype::F32),
    (GGUFTensorType::F16, Dtype::F16),
    (GGUFTensorType::BF16, Dtype::Bf16),
    (GGUFTensorType::Q8_0, Dtype::Q8_0),
    (GGUFTensorType::Q4_0, Dtype::Q4_0),
    (GGUFTensorType::Q5_0, Dtype::Q5_0),
    (GGUFTensorType::Q4_K, Dtype::Q4K),
    (GGUFTensorType::Q5_K, Dtype::Q5K),
    (GGUFTensorType::Q6_K, Dtype::Q6K),
];

pub(super) const SUPPORTED_FILES: &str = "use the model's Q4_K_M, Q6_K or Q8_0 file";

pub(super) struct Shard {
    pub path: PathBuf,
    pub file: File,
    pub data_start: u64,
    /// Each lies whole in the file, apart from the others.
    pub tensors: Vec<TensorInfo>,
    pub split: Split,
}

/// A file's place in its set.
pub(super) struct Split {
    /// From 0.
    pub index: usize,
    pub count: usize,
    /// In the whole set, if it has several files.
    pub tensors: Option<i64>,
}

/// By its name, or by its first bytes: Ollama keeps these files under their hashes.
pub fn is_gguf(path: &Path) -> bool {
    let starts_as_one = || File::open(path).and_then(|file| first_bytes(&file)).is_ok_and(|b| b.starts_with(b"GGUF"));
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
        || path.is_file() && starts_as_one()
}

fn first_bytes(mut file: &File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(64).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(bytes)
}

impl Shard {
    pub fn open(path: &Path) -> Result<(Self, Metadata)> {
        Self::read(path).with_context(|| path.display().to_string())
    }

    fn read(path: &Path) -> Result<(Self, Metadata)> {
        let file = File::open(path)?;
        refuse_lfs_pointer(&first_bytes(&file)?)?;
        let limits = GGUFReaderConfig {
            max_metadata_size: MOST_METADATA_BYTES,
            max_decoded_metadata_size: MOST_METADATA_BYTES,
            ..GGUFReaderConfig::default()
        };
        let length = file.metadata()?.len();
        let header = GGUFFileReader::with_config(BufReader::new(&file), limits).map_err(|e| explain(e, length))?;
        let (data_start, tensors) = (header.tensor_data_offset(), header.tensor_infos().to_vec());
        let metadata = header.metadata().clone();
        let split = Split {
            index: metadata.get_u64("split.no").unwrap_or(0).min(u16::MAX.into()) as usize,
            // Some whole files say 0.
            count: metadata.get_u64("split.count").unwrap_or(1).clamp(1, u16::MAX.into()) as usize,
            tensors: metadata.get_i64("split.tensors.count"),
        };
        Ok((Self { path: path.to_owned(), file, data_start, tensors, split }, metadata))
    }

    pub fn dtype(&self, tensor: &TensorInfo) -> Result<Dtype> {
        let known = TYPES.iter().find(|(stored, _)| *stored == tensor.tensor_type());
        known.map(|&(_, dtype)| dtype).with_context(|| {
            format!(
                "{}: {} is {}, which is not supported (only {} are); {SUPPORTED_FILES}",
                self.path.display(),
                tensor.name().escape_debug(),
                tensor.tensor_type().name(),
                TYPES.map(|(_, dtype)| dtype.to_string()).join(", ")
            )
        })
    }

    pub fn check_types(&self) -> Result<()> {
        self.tensors.iter().try_for_each(|tensor| self.dtype(tensor).map(drop))
    }
}

fn explain(error: GGUFError, length: u64) -> anyhow::Error {
    let cut_off = || anyhow!("it is cut off: its header lists more than its {length} bytes; download it again");
    match error {
        GGUFError::UnexpectedEof => cut_off(),
        GGUFError::Io(error) if error.kind() == ErrorKind::UnexpectedEof => cut_off(),
        GGUFError::Io(error) => error.into(),
        GGUFError::InvalidMagic { .. } => anyhow!("this is not a GGUF file; download it again"),
        GGUFError::UnsupportedVersion(version) => {
            anyhow!("its GGUF version is {version}, expected 3 (little-endian); convert the model again")
        }
        // The crate's words may quote the file's.
        other => {
            let words: String = other.to_string().chars().filter(|c| !c.is_control()).take(200).collect();
            anyhow!("its header makes no sense ({words}); {GET_AGAIN}")
        }
    }
}
