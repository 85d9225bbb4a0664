//! Allocations, copies and memsets.

use cudarc::driver::sys::CUresult::{self, *};

use super::context::Context;
use super::work::Work;
use super::{Handle, Out, Outcome, card, in_context, report};
use crate::log::{Direction, Event};
use crate::machine::Global;

impl Context {
    fn allocate(&mut self, bytes: usize, pinned: bool) -> Outcome<u64> {
        self.forbid_during_capture("an allocation")?;
        if !pinned {
            let total = self.allocated_bytes.checked_add(bytes).filter(|&total| total <= card::memory_bytes());
            self.allocated_bytes = total.ok_or(CUDA_ERROR_OUT_OF_MEMORY)?;
        }
        Event::Allocate { bytes, pinned }.record();
        Ok(self.machine.global.allocate(bytes, pinned))
    }

    /// Takes an allocation off the books. Queued work may still use it.
    fn release(&mut self, address: u64) -> Outcome {
        self.forbid_during_capture("freeing memory")?;
        let bytes = self.machine.global.size(address);
        let bytes = bytes.ok_or_else(|| report(CUDA_ERROR_INVALID_VALUE, "freeing what is not an allocation"))?;
        if Global::is_on_device(address) {
            self.allocated_bytes -= bytes;
        }
        Event::Free { bytes }.record();
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> CUresult {
    total.put(card::memory_bytes());
    free.put_from(0, |context| Ok(card::memory_bytes() - context.allocated_bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, bytes: usize, stream: Handle) -> CUresult {
    address.put_from(stream, |context| context.allocate(bytes, false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> CUresult {
    in_context(stream, |context| {
        context.release(address)?;
        context.enqueue(stream, Work::Free(address))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, bytes: usize, _flags: u32) -> CUresult {
    address.put_from(0, |context| context.allocate(bytes, true))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, _flags: u32) -> CUresult {
    address.put(host)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> CUresult {
    cuMemFree_v2(address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> CUresult {
    if bytes == 0 { CUDA_ERROR_INVALID_VALUE } else { cuMemAllocAsync(address, bytes, 0) }
}

/// As with NVIDIA's driver, work that is already queued finishes first.
#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> CUresult {
    in_context(0, |context| {
        context.release(address)?;
        context.ends().into_iter().try_for_each(|end| context.run_to(end))?;
        context.machine.global.free(address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle) -> CUresult {
    in_context(stream, |context| context.enqueue(stream, Work::Fill { to, value, bytes }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> CUresult {
    in_context(stream, |context| context.enqueue(stream, Work::Copy { to, from, bytes }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) -> CUresult {
    in_context(stream, |context| {
        if context.machine.global.holds(from as u64) {
            return context.enqueue(stream, Work::Copy { to, from: from as u64, bytes });
        }
        context.forbid_during_capture("a copy from pageable memory")?;
        // SAFETY: the caller gives `bytes` bytes to read.
        context.enqueue(stream, Work::Upload { to, data: unsafe { std::slice::from_raw_parts(from, bytes) }.to_vec() })
    })
}

/// As with NVIDIA's driver, a copy to pageable memory is finished when the call returns.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) -> CUresult {
    in_context(stream, |context| {
        if context.machine.global.holds(to as u64) {
            return context.enqueue(stream, Work::Copy { to: to as u64, from, bytes });
        }
        context.synchronize_stream(stream)?;
        match context.machine.global.source(from, bytes) {
            // SAFETY: the caller gives `bytes` bytes to write, and they are none of the emulator's.
            Ok(data) => unsafe { to.copy_from_nonoverlapping(data.as_ptr(), bytes) },
            Err(problem) => return Err(context.fail(&format!("in a copy: {problem}"))),
        }
        Event::Copy { bytes, direction: Direction::ToHost }.record();
        Ok(())
    })
}
