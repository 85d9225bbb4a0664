//! A fixture taken apart, for a test to change and write again. Nothing checks that the result makes sense.

use std::io::Cursor;

use anyhow::{Context, Result};
use gguf_rs_lib::format::{GGUFHeader, Metadata, MetadataArray, MetadataValue, TensorInfo};

use super::file;
use crate::support::binary::Folder;

const ALIGNMENT: usize = 32;

pub struct Parts {
    pub metadata: Metadata,
    pub tensors: Vec<TensorInfo>,
    pub data: Vec<u8>,
}

impl Parts {
    pub fn of(name: &str) -> Result<Self> {
        let mut bytes = Cursor::new(std::fs::read(file(name))?);
        let header = GGUFHeader::read_from(&mut bytes)?;
        let metadata = Metadata::read_from(&mut bytes, header.metadata_kv_count)?;
        let tensors = (0..header.tensor_count).map(|_| TensorInfo::read_from(&mut bytes)).collect::<Result<_, _>>()?;
        let data = bytes.get_ref()[(bytes.position() as usize).next_multiple_of(ALIGNMENT)..].to_vec();
        Ok(Self { metadata, tensors, data })
    }

    pub fn set(&mut self, key: &str, value: MetadataValue) {
        self.metadata.insert(key.into(), value);
    }

    pub fn set_list(&mut self, key: &str, values: Vec<MetadataValue>) -> Result<()> {
        self.set(key, MetadataValue::Array(Box::new(MetadataArray::new(values[0].value_type(), values)?)));
        Ok(())
    }

    pub fn list(&mut self, key: &str) -> Result<&mut [MetadataValue]> {
        match self.metadata.data.get_mut(key) {
            Some(MetadataValue::Array(list)) => Ok(&mut list.values),
            _ => anyhow::bail!("no list {key}"),
        }
    }

    pub fn tensor(&mut self, name: &str) -> Result<&mut TensorInfo> {
        self.tensors.iter_mut().find(|tensor| tensor.name == name).context("no such tensor")
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        GGUFHeader::new(self.tensors.len() as u64, self.metadata.len() as u64).write_to(&mut bytes)?;
        self.metadata.write_to(&mut bytes)?;
        for tensor in &self.tensors {
            bytes.extend((tensor.name.len() as u64).to_le_bytes().into_iter().chain(tensor.name.bytes()));
            bytes.extend((tensor.dimensions.len() as u32).to_le_bytes());
            bytes.extend(tensor.dimensions.iter().flat_map(|size| size.to_le_bytes()));
            bytes.extend(tensor.tensor_type.to_le_bytes().into_iter().chain(tensor.offset.to_le_bytes()));
        }
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        Ok(bytes)
    }

    /// Returns the value for `--model`.
    pub fn write(&self, folder: &Folder, name: &str) -> Result<String> {
        Ok(folder.write(name, [&self.header()?[..], &self.data].concat())?.display().to_string())
    }
}

pub fn text(text: &str) -> MetadataValue {
    MetadataValue::String(text.into())
}
