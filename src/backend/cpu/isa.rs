//! The instruction sets that the kernels are compiled for, and which of them this processor has.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error};

/// A path through the kernels. Paths differ from one another by rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// AVX-512 with `vdpbf16ps` and `vpdpbusd`: AMD from Zen 4, Intel Xeon from Cooper Lake.
    Avx512Bf16,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// Plain Rust, for any processor.
    Portable,
}

impl Isa {
    /// Fastest first.
    pub const ALL: [Isa; 3] = [Self::Avx512Bf16, Self::Avx2, Self::Portable];

    pub fn is_supported(self) -> bool {
        let needed: &[&str] = match self {
            Self::Avx512Bf16 => &["avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512vl", "avx512bf16", "avx512vnni"],
            Self::Avx2 => &["avx2", "fma", "f16c"],
            Self::Portable => &[],
        };
        let found = features();
        needed.iter().all(|feature| found.contains(feature))
    }

    /// The fastest path that this processor supports.
    pub fn best() -> Self {
        Self::ALL.into_iter().find(|isa| isa.is_supported()).unwrap_or(Self::Portable)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Avx512Bf16 => "avx512-bf16",
            Self::Avx2 => "avx2",
            Self::Portable => "portable",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|isa| isa.to_string() == name).with_context(|| {
            format!("{name:?} is not a CPU path; use one of {}", Self::ALL.map(|isa| isa.to_string()).join(", "))
        })
    }
}

/// The features that this processor has, of those that some path uses.
#[cfg(target_arch = "x86_64")]
pub(super) fn features() -> Vec<&'static str> {
    macro_rules! detect {
        ($($feature:tt),*) => { [$(is_x86_feature_detected!($feature).then_some($feature)),*] };
    }
    detect!("avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512vl", "avx512bf16", "avx512vnni")
        .into_iter()
        .flatten()
        .collect()
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn features() -> Vec<&'static str> {
    Vec::new()
}

#[cfg(target_arch = "x86_64")]
pub(super) fn processor_name() -> String {
    let brand_leaves = (0x8000_0002..=0x8000_0004).map(|leaf| {
        let registers = std::arch::x86_64::__cpuid(leaf);
        [registers.eax, registers.ebx, registers.ecx, registers.edx]
    });
    let brand: Vec<u8> = brand_leaves.flatten().flat_map(u32::to_le_bytes).collect();
    String::from_utf8_lossy(&brand).trim_matches(['\0', ' ']).to_owned()
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn processor_name() -> String {
    format!("{} processor", std::env::consts::ARCH)
}
