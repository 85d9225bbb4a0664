//! Memory on the device, and page-locked memory on the host.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use bytemuck::Pod;
use cudarc::driver::sys::CUresult;
use cudarc::driver::{DriverError, result};

use super::device::{Device, Explained, mebibytes};

/// A pointer on the device, as a kernel's argument.
pub type Address = u64;

pub const NULL: Address = 0;

/// An array on the device, aligned for any access.
pub struct Memory<T> {
    device: Arc<Device>,
    address: Address,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Pod> Memory<T> {
    pub fn uninitialized(device: &Arc<Device>, len: usize) -> Result<Self> {
        device.bind()?;
        // The driver refuses an empty allocation.
        let bytes = len.max(1).saturating_mul(size_of::<T>());
        // SAFETY: any bytes are a valid `T`.
        let address = match unsafe { result::malloc_sync(bytes) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                let [wanted, free, total] =
                    result::mem_get_info().map(|(free, total)| [bytes, free, total].map(mebibytes)).explained()?;
                bail!(
                    "the CUDA device is out of memory: {wanted} more wanted, {free} of {total} free; \
                     close other programs that use it, choose a smaller model, or pass --device cpu"
                )
            }
            allocated => allocated.explained()?,
        };
        Ok(Self { device: device.clone(), address, len, items: PhantomData })
    }

    pub fn zeroed(device: &Arc<Device>, len: usize) -> Result<Self> {
        let memory = Self::uninitialized(device, len)?;
        // SAFETY: exactly the bytes just allocated, which are not freed before the stream is idle.
        unsafe { result::memset_d8_async(memory.address, 0, len * size_of::<T>(), device.stream.cu_stream()) }
            .explained()?;
        device.synchronize()?;
        Ok(memory)
    }

    pub fn from_slice(device: &Arc<Device>, values: &[T]) -> Result<Self> {
        let mut memory = Self::uninitialized(device, values.len())?;
        memory.write(values)?;
        Ok(memory)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn address_of(&self, index: usize) -> Address {
        self.address + (index * size_of::<T>()) as u64
    }

    /// Fills the first items.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        // SAFETY: `values` is borrowed until the stream is idle.
        unsafe { self.start_write(values) }?;
        self.device.synchronize()
    }

    /// Queues a copy to the first items.
    ///
    /// # Safety
    /// `values` must stay as it is until the stream has been synchronised.
    pub unsafe fn start_write(&mut self, values: &[T]) -> Result<()> {
        self.prepare_copy(values.len())?;
        // SAFETY: the range was just checked, and the caller answers for `values`.
        unsafe { result::memcpy_htod_async(self.address, values, self.device.stream.cu_stream()) }.explained()
    }

    /// Fills `values` from the items at `first`, once all queued work is done.
    pub fn read(&self, first: usize, values: &mut [T]) -> Result<()> {
        self.prepare_copy(first + values.len())?;
        // SAFETY: the range was just checked, and `values` is borrowed until the stream is idle.
        unsafe { result::memcpy_dtoh_async(values, self.address_of(first), self.device.stream.cu_stream()) }
            .explained()?;
        self.device.synchronize()
    }

    fn prepare_copy(&self, end: usize) -> Result<()> {
        ensure!(end <= self.len, "a copy reaches item {end} of a device buffer with room for {}", self.len);
        self.device.bind()
    }
}

impl<T> Drop for Memory<T> {
    fn drop(&mut self) {
        // A lost device fails both calls, and has taken its memory with it.
        let _ = self.device.bind();
        // SAFETY: allocated by `uninitialized`, and every pass ends with the stream idle.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

/// Host memory that the device copies to and from directly, with no stop in a buffer of the driver's.
pub struct Pinned {
    device: Arc<Device>,
    start: *mut u32,
    len: usize,
}

// SAFETY: it owns its memory, as a `Box` does.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn zeroed(device: &Arc<Device>, len: usize) -> Result<Self> {
        device.bind()?;
        let (len, bytes) = (len.max(1), len.max(1) * size_of::<u32>());
        // SAFETY: it is filled below, before any use. No flags, because write-combined memory is slow to read.
        let start = unsafe { result::malloc_host(bytes, 0) }.map_err(|DriverError(code)| {
            anyhow!("cannot lock {} of host memory ({code:?}); free some, or pass --device cpu", mebibytes(bytes))
        })?;
        // SAFETY: exactly the bytes just allocated.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(Self { device: device.clone(), start: start.cast(), len })
    }

    pub fn words(&mut self) -> &mut [u32] {
        // SAFETY: initialised, page-aligned, and borrowed only through `self`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.device.bind();
        // SAFETY: allocated by `zeroed`, and every pass ends with the stream idle.
        let _ = unsafe { result::free_host(self.start.cast()) };
    }
}
