//! Runs one test body on every back end.

use anyhow::{Result, bail};
use trieage::backend::cpu::{Cpu, Isa};
use trieage::backend::cuda::{Cuda, kernels_built};

use super::harness::Skipped;

/// An odd number, so that the threads' shares of the work are uneven.
const THREADS: usize = 3;

pub fn cpu(isa: Isa) -> Result<Cpu> {
    if !isa.is_supported() {
        bail!(Skipped("this processor lacks the instruction set"));
    }
    Cpu::new(THREADS, isa)
}

/// A real card where there is one, and otherwise the emulator.
pub fn cuda() -> Result<Cuda> {
    if kernels_built().is_none() {
        bail!(Skipped("built without nvcc; run scripts/install-nvcc"));
    }
    Cuda::open()
}

/// The trials `::portable`, `::avx2` and `::avx512` for each function `fn(&Cpu) -> Result<()>`.
macro_rules! on_every_cpu_path {
    ($($test:ident),* $(,)?) => {{
        use trieage::backend::cpu::Isa;
        let mut trials = Vec::new();
        $(for (path, isa) in [("portable", Isa::Portable), ("avx2", Isa::Avx2), ("avx512", Isa::Avx512Bf16)] {
            let name = format!("{}::{}::{path}", module_path!(), stringify!($test));
            trials.push($crate::support::harness::trial(&name, move || $test(&$crate::support::backends::cpu(isa)?)));
        })*
        trials
    }};
}

/// A trial on each back end for each function `fn<B: Backend>(&B) -> Result<()>`.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {{
        let mut trials = on_every_cpu_path!($($test),*);
        $(let name = concat!(module_path!(), "::", stringify!($test), "::cuda");
        trials.push($crate::support::harness::trial(name, || $test(&$crate::support::backends::cuda()?)));)*
        trials
    }};
}
