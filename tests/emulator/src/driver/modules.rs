//! Loading modules and launching their kernels.

use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUfunction_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};

use super::context::find;
use super::work::{Code, Work};
use super::{Handle, Out, card, in_context, report};
use crate::machine::Geometry;
use crate::ptx::{Module, fatbin};

pub struct Function {
    module: Handle,
    code: Arc<Code>,
    dynamic_shared_limit: usize,
}

/// # Safety
/// `image` is a whole fatbin, or PTX that ends with a NUL.
unsafe fn text_of<'a>(image: *const u8) -> Option<&'a str> {
    // SAFETY: either is longer than a fatbin's header, and that gives a fatbin's size.
    unsafe {
        let header = slice::from_raw_parts(image, fatbin::HEADER_BYTES);
        if header.starts_with(&fatbin::MAGIC) {
            fatbin::ptx(slice::from_raw_parts(image, fatbin::size(header)?))
        } else {
            CStr::from_ptr(image.cast()).to_str().ok()
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const u8) -> CUresult {
    module.put_from(0, |context| {
        context.forbid_during_capture("loading a module")?;
        // SAFETY: the caller gives a module's image.
        let parsed = unsafe { text_of(image) }.and_then(Module::parse);
        let parsed =
            parsed.ok_or_else(|| report(CUDA_ERROR_INVALID_IMAGE, "the module has no readable, uncompressed PTX"))?;
        if parsed.cuda_major > card::driver_version() / 1000 {
            return Err(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
        }
        if parsed.target > card::compute_capability() {
            return Err(CUDA_ERROR_NO_BINARY_FOR_GPU);
        }
        let module = context.new_handle();
        for kernel in parsed.kernels {
            let dynamic_shared_limit = card::DEFAULT_SHARED_BYTES.saturating_sub(kernel.shared.bytes);
            let (handle, code) = (context.new_handle(), Arc::new(Code { kernel, program: OnceLock::new() }));
            context.functions.insert(handle, Function { module, code, dynamic_shared_limit });
        }
        Ok(module)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> CUresult {
    in_context(module, |context| {
        context.functions.retain(|_, function| function.module != module);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> CUresult {
    // SAFETY: the caller gives a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    function.put_from(module, |context| {
        let found = context
            .functions
            .iter()
            .find(|(_, function)| function.module == module && function.code.kernel.name == name);
        Ok(*found.ok_or(CUDA_ERROR_NOT_FOUND)?.0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: CUfunction_attribute, value: u32) -> CUresult {
    in_context(function, |context| {
        let Function { code, dynamic_shared_limit, .. } = find(&mut context.functions, function)?;
        let (name, total) = (&code.kernel.name, code.kernel.shared.bytes + value as usize);
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES if total > card::OPT_IN_SHARED_BYTES => {
                let problem = format!("kernel {name}: over sm_86's limits: {total} bytes of shared memory a block");
                return Err(report(CUDA_ERROR_INVALID_VALUE, &problem));
            }
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => *dynamic_shared_limit = value as usize,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {}
            _ => return Err(report(CUDA_ERROR_NOT_SUPPORTED, &format!("unknown attribute {attribute:?}"))),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<u32>, attribute: CUfunction_attribute, function: Handle) -> CUresult {
    value.put_from(function, |context| {
        let Function { code, dynamic_shared_limit, .. } = find(&mut context.functions, function)?;
        Ok(match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => code.kernel.max_threads.unwrap_or(card::MAX_THREADS),
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => code.kernel.shared.bytes,
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => code.kernel.local.bytes,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => *dynamic_shared_limit,
            _ => return Err(report(CUDA_ERROR_NOT_SUPPORTED, &format!("unknown attribute {attribute:?}"))),
        } as u32)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: u32,
    dynamic_shared_bytes: usize,
) -> CUresult {
    blocks.put_from(function, |context| {
        let shared_bytes = find(&mut context.functions, function)?.code.kernel.shared.bytes + dynamic_shared_bytes;
        Ok(card::resident_blocks(threads as usize, shared_bytes) as u32)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    stream: Handle,
    arguments: *const *const u8,
    _extra: *const (),
) -> CUresult {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let geometry = Geometry { grid, block, dynamic_shared_bytes: dynamic_shared_bytes as usize };
    in_context(function, |context| {
        let Function { code, dynamic_shared_limit, .. } = find(&mut context.functions, function)?;
        let kernel = &code.kernel;
        card::check_launch(kernel, geometry, *dynamic_shared_limit).map_err(|problem| {
            report(CUDA_ERROR_INVALID_VALUE, &format!("kernel {}: over sm_86's limits: {problem}", kernel.name))
        })?;
        let mut parameters = vec![0; kernel.parameters.bytes];
        for (index, parameter) in kernel.parameters.variables.iter().enumerate() {
            // SAFETY: the caller gives a pointer to a value for each of the kernel's parameters.
            let value = unsafe { slice::from_raw_parts(*arguments.add(index), parameter.bytes) };
            parameters[parameter.offset..][..parameter.bytes].copy_from_slice(value);
        }
        let launch = Work::Launch { code: Arc::clone(code), geometry, parameters };
        context.enqueue(stream, launch)
    })
}
