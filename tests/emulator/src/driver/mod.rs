//! The entry points of NVIDIA's driver API that cudarc calls.
//!
//! Each has the contract of NVIDIA's function of the same name, which is why its pointers may be trusted.

mod card;
mod context;
mod memory;
mod modules;
mod streams;
mod work;

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::sync::{Mutex, RwLock};

use cudarc::driver::sys::CUresult::{self, *};

use context::Context;

/// A context's number in the high half, and one of its objects in the low. Zero is the current default stream.
type Handle = u64;
type Outcome<T = ()> = Result<T, CUresult>;

static CONTEXTS: RwLock<Vec<&Mutex<Context>>> = RwLock::new(Vec::new());

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
}

/// Reports a mistake of the program under test. An injected failure is not one, and is as silent as a card's.
fn report(code: CUresult, problem: &str) -> CUresult {
    eprintln!("CUDA emulator: {problem}");
    code
}

/// Runs `call` in the context that `handle` belongs to, unless that has failed for good.
fn in_context(handle: Handle, call: impl FnOnce(&mut Context) -> Outcome) -> CUresult {
    let number = if handle == 0 { CURRENT.get() } else { handle } >> 32;
    let context = CONTEXTS.read().expect("a panic aborts").get((number as usize).wrapping_sub(1)).copied();
    let Some(context) = context else { return CUDA_ERROR_INVALID_CONTEXT };
    let mut context = context.lock().expect("a panic aborts");
    context.failure.or_else(|| call(&mut context).err()).unwrap_or(CUDA_SUCCESS)
}

/// Where an entry point puts its answer.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn put(self, value: T) -> CUresult {
        // SAFETY: only the caller of an entry point makes an `Out`, and the API has it point to a `T`.
        unsafe { self.0.write(value) };
        CUDA_SUCCESS
    }

    fn put_from(self, handle: Handle, call: impl FnOnce(&mut Context) -> Outcome<T>) -> CUresult {
        in_context(handle, |context| call(context).map(|value| _ = self.put(value)))
    }
}

/// Unlike a card's, each is a context of its own, so that tests in one process neither wait for nor fail each other.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, _device: i32) -> CUresult {
    let mut contexts = CONTEXTS.write().expect("a panic aborts");
    let handle = (contexts.len() as Handle + 1) << 32;
    contexts.push(Box::leak(Box::new(Mutex::new(Context::new(handle)))));
    context.put(handle)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: i32) -> CUresult {
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> CUresult {
    context.put(CURRENT.get())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> CUresult {
    CURRENT.set(context);
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetFlags(_flags: u32) -> CUresult {
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> CUresult {
    in_context(0, Context::synchronize_all)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: CUresult, name: Out<*const c_char>) -> CUresult {
    name.put(leak(format!("{error:?}")))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: CUresult, text: Out<*const c_char>) -> CUresult {
    text.put(leak(format!("{error:?}").trim_start_matches("CUDA_ERROR_").replace('_', " ").to_lowercase()))
}

fn leak(text: String) -> *const c_char {
    CString::new(text).expect("an error's name has no NUL").into_raw()
}
