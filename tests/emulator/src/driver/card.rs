//! The card that the emulator claims to be, an RTX 3090, and the launches that it would refuse.

use std::ffi::c_char;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};

use super::{Out, report};
use crate::machine::Geometry;
use crate::ptx::Kernel;
use crate::settings::SETTINGS;

const NAME: &str = "Emulated GPU (PTX interpreter)";
pub const MAX_THREADS: usize = 1024;
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_PARAMETER_BYTES: usize = 4096;
pub const DEFAULT_SHARED_BYTES: usize = 48 << 10;
pub const OPT_IN_SHARED_BYTES: usize = 99 << 10;
const SM_SHARED_BYTES: usize = 100 << 10;
const RESERVED_SHARED_BYTES: usize = 1 << 10;
const SM_THREADS: usize = 1536;
const SM_BLOCKS: usize = 16;

pub fn driver_version() -> u32 {
    SETTINGS.driver_version.unwrap_or(13000)
}

pub fn compute_capability() -> u32 {
    SETTINGS.compute_capability.unwrap_or(86)
}

pub fn memory_bytes() -> usize {
    SETTINGS.memory_bytes.unwrap_or(24 << 30)
}

pub fn check_launch(kernel: &Kernel, geometry: Geometry, dynamic_shared_limit: usize) -> Result<(), String> {
    let Geometry { grid, block, dynamic_shared_bytes } = geometry;
    let fits =
        |sizes: [u32; 3], most: [u32; 3]| sizes.into_iter().zip(most).all(|(size, most)| (1..=most).contains(&size));
    let max_threads = kernel.max_threads.unwrap_or(MAX_THREADS);
    Err(if !fits(grid, MAX_GRID) {
        format!("a grid of {grid:?}, where each size must be from 1 to {MAX_GRID:?}")
    } else if !fits(block, MAX_BLOCK) || geometry.threads() > max_threads {
        format!("a block of {block:?}, where {max_threads} threads are allowed")
    } else if dynamic_shared_bytes > dynamic_shared_limit {
        format!("{dynamic_shared_bytes} bytes of dynamic shared memory, where {dynamic_shared_limit} are opted in to")
    } else if kernel.parameters.bytes > MAX_PARAMETER_BYTES {
        format!("{} bytes of parameters, where {MAX_PARAMETER_BYTES} are allowed", kernel.parameters.bytes)
    } else {
        return Ok(());
    })
}

/// The blocks that one SM holds, if registers, which PTX does not count, are no limit.
pub fn resident_blocks(threads: usize, shared_bytes: usize) -> usize {
    SM_BLOCKS
        .min(SM_THREADS / threads.max(1).next_multiple_of(32))
        .min(SM_SHARED_BYTES / (shared_bytes + RESERVED_SHARED_BYTES))
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> CUresult {
    if SETTINGS.no_device { CUDA_ERROR_NO_DEVICE } else { CUDA_SUCCESS }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<u32>) -> CUresult {
    version.put(driver_version())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> CUresult {
    count.put((cuInit(0) == CUDA_SUCCESS).into())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> CUresult {
    if ordinal == 0 { device.put(0) } else { CUDA_ERROR_INVALID_DEVICE }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: i32, _device: i32) -> CUresult {
    for (index, byte) in NAME.bytes().take(room as usize - 1).chain([0]).enumerate() {
        // SAFETY: the caller gives `room` bytes.
        unsafe { name.add(index).write(byte as c_char) };
    }
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, _device: i32) -> CUresult {
    bytes.put(memory_bytes())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: CUdevice_attribute, _device: i32) -> CUresult {
    value.put(match attribute {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => compute_capability() / 10,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => compute_capability() % 10,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 82,
        // No clock: the emulator says nothing about time.
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE | CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => 0,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 384,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 6 << 20,
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS as u32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => SM_THREADS as u32,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => DEFAULT_SHARED_BYTES as u32,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => OPT_IN_SHARED_BYTES as u32,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => SM_SHARED_BYTES as u32,
        CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING => 1,
        _ => return report(CUDA_ERROR_NOT_SUPPORTED, &format!("unknown attribute {attribute:?}")),
    })
}
