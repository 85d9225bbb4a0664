//! Weights, activations and the cache: device memory with a shape. All but quantised weights are row-major.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use half::{bf16, f16};

use super::device::Device;
use super::memory::{Address, Memory};
use super::packing::{Layout, Matrix};
use crate::backend::{CacheShape, Element, Extent, HEAD_SIZES, Limits, PAGE_SLOTS, Tensor, WIDTH_MULTIPLE};

/// A matrix `[outputs, inputs]`. A quantised one stays so, and any other becomes bf16.
pub struct Weight {
    _bytes: Memory<u8>,
    pub(super) matrix: Matrix,
    pub(super) rows: usize,
    columns: usize,
}

impl Weight {
    pub(super) fn new(device: &Arc<Device>, tensor: &Tensor) -> Result<Self> {
        let &Tensor { dtype, rows, columns, bytes } = tensor;
        let multiple = WIDTH_MULTIPLE.max(dtype.block_weights());
        ensure!(columns.is_multiple_of(multiple), "a {dtype} matrix is {columns} wide, not a multiple of {multiple}");
        ensure!(bytes.len() == dtype.bytes(rows * columns), "a [{rows}, {columns}] matrix has {} bytes", bytes.len());
        let (matrix, bytes) = if dtype.is_quantised() {
            let layout = Layout::new(dtype, columns);
            let bytes = Memory::from_slice(device, cast_slice(&layout.pack(tensor)))?;
            (layout.matrix_at(bytes.address()), bytes)
        } else {
            let bytes = Memory::from_slice(device, cast_slice(&tensor.to_bf16()))?;
            (Matrix::plain::<bf16>(bytes.address(), columns), bytes)
        };
        Ok(Self { _bytes: bytes, matrix, rows, columns })
    }

    pub(super) fn check_shape(&self, rows: usize, columns: usize) -> Result<()> {
        let (found, expected) = ([self.rows, self.columns], [rows, columns]);
        ensure!(found == expected, "a matrix is {found:?}, but its operation needs {expected:?}");
        Ok(())
    }
}

impl Memory<f32> {
    /// The address of a vector that must have this length.
    pub(super) fn address_as_vector(&self, len: usize) -> Result<Address> {
        ensure!(self.len() == len, "a vector has {} values, but its operation needs {len}", self.len());
        Ok(self.address())
    }
}

/// Activations, `[lines, width]`.
pub struct Buffer<T> {
    pub(super) values: Memory<T>,
    pub(super) extent: Extent,
    pub(super) lines: usize,
    pub(super) width: usize,
}

impl<T: Element> Buffer<T> {
    pub(super) fn new(device: &Arc<Device>, limits: &Limits, extent: Extent, width: usize) -> Result<Self> {
        let line_bytes = width * size_of::<T>();
        ensure!(
            line_bytes.is_multiple_of(CHUNK_BYTES),
            "a line has {line_bytes} bytes, not a multiple of {CHUNK_BYTES}"
        );
        let lines = match extent {
            Extent::Rows => limits.rows,
            Extent::Reads => limits.reads,
            Extent::Spans => limits.spans,
        };
        Ok(Self { values: Memory::uninitialized(device, lines * width)?, extent, lines, width })
    }

    pub(super) fn address(&self) -> Address {
        self.values.address()
    }

    pub(super) fn check_width(&self, width: usize) -> Result<()> {
        ensure!(self.width == width, "a buffer is {} wide, but its operation needs {width}", self.width);
        Ok(())
    }
}

/// What a thread moves in one access.
pub const CHUNK_BYTES: usize = 16;

/// `[layers, keys then values, slots, key/value heads, head size]`. A head's key fills whole 128-byte lines of L2,
/// and a page is contiguous.
pub struct Cache {
    values: Memory<f16>,
    pub(super) shape: CacheShape,
}

impl Cache {
    pub(super) fn new(device: &Arc<Device>, shape: &CacheShape) -> Result<Self> {
        ensure!(HEAD_SIZES.contains(&shape.heads.size), "head size {} is not one of {HEAD_SIZES:?}", shape.heads.size);
        // Zeroed, because a page is copied whole even when only part of it has been written.
        let values = Memory::zeroed(device, shape.layers * 2 * shape.pages * Self::page_len(shape))?;
        Ok(Self { values, shape: *shape })
    }

    pub(super) fn page_len(shape: &CacheShape) -> usize {
        PAGE_SLOTS * shape.heads.key_value_width()
    }

    pub(super) fn address(&self) -> Address {
        self.values.address()
    }

    /// The addresses of a layer's keys and of its values.
    pub(super) fn layer(&self, layer: usize) -> Result<[Address; 2]> {
        ensure!(layer < self.shape.layers, "layer {layer} lies outside a cache of {}", self.shape.layers);
        Ok([0, 1]
            .map(|part| self.values.address_of((2 * layer + part) * self.shape.pages * Self::page_len(&self.shape))))
    }
}
