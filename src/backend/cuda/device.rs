//! Finds the card, checks that the kernels can run on it, and words the driver's errors.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};

use crate::backend::Description;

/// The oldest CUDA version that `scripts/install-nvcc` has a compiler for.
const OLDEST_CUDA: i32 = 12;

/// The card in use, and the one stream that all its work goes through.
pub struct Device {
    pub stream: Arc<CudaStream>,
    pub multiprocessors: usize,
    pub l2_bytes: usize,
    pub description: Description,
}

impl Device {
    /// Opens the first card that `CUDA_VISIBLE_DEVICES` shows, for kernels from nvcc of this version.
    pub fn open(nvcc_version: &str) -> Result<Self> {
        ensure!(
            driver_is_installed(),
            "no NVIDIA driver found (libcuda cannot be loaded); install the driver, or pass --device cpu"
        );
        let driver = check_driver(nvcc_version)?;
        let context = CudaContext::new(0).map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE => anyhow!(
                "the NVIDIA driver reports no device; check nvidia-smi and CUDA_VISIBLE_DEVICES, or pass --device cpu"
            ),
            code => anyhow!("cannot start the CUDA device ({code:?}); check nvidia-smi, or pass --device cpu"),
        })?;
        // SAFETY: this leaves the order of work to the caller, and one stream orders all of it.
        unsafe { context.disable_event_tracking() };

        let attribute = |attribute| context.attribute(attribute).map(|value| value as usize).explained();
        let name = context.name().explained()?;
        let (major, minor) = context.compute_capability().explained()?;
        ensure!(
            major >= 8,
            "{name} has compute capability {major}.{minor}, but the kernels need 8.0 (an RTX 30 card, an A100, or \
             later); choose another card with CUDA_VISIBLE_DEVICES, or pass --device cpu"
        );
        let multiprocessors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let clock_khz = attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?;
        let memory_clock_khz = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
        let (_, memory) = result::mem_get_info().explained()?;
        let mut details = vec![
            ("driver", format!("CUDA {driver}")),
            ("capability", format!("{major}.{minor}")),
            ("SMs", multiprocessors.to_string()),
            ("memory", mebibytes(memory)),
        ];
        let keeps_time = clock_khz > 0;
        if keeps_time {
            details.push(("peak clocks", format!("{} MHz, memory {} MHz", clock_khz / 1000, memory_clock_khz / 1000)));
        }
        Ok(Self {
            stream: context.new_stream().explained()?,
            multiprocessors,
            l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            description: Description { kind: "cuda", name, details, keeps_time },
        })
    }

    /// The driver ties a context to a thread, and a back end may move between threads.
    pub fn bind(&self) -> Result<()> {
        self.stream.context().bind_to_thread().explained()
    }

    pub fn free_memory(&self) -> Result<usize> {
        self.bind()?;
        Ok(result::mem_get_info().explained()?.0)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize().explained()
    }
}

fn driver_is_installed() -> bool {
    // SAFETY: loading the driver's library runs only its own initialisers. Without it any other call would panic.
    unsafe { sys::is_culib_present() }
}

/// Returns the driver's CUDA version. A driver runs machine code from any nvcc up to its own major version.
fn check_driver(nvcc_version: &str) -> Result<String> {
    let mut number = 0;
    // SAFETY: the call writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result().explained()?;
    let (major, version) = (number / 1000, format!("{}.{}", number / 1000, number % 1000 / 10));
    let needed: i32 = nvcc_version.split('.').next().unwrap_or_default().parse()?;
    if major >= needed {
        return Ok(version);
    }
    let rebuild = if major >= OLDEST_CUDA { ", or run scripts/gpu to rebuild with an nvcc that suits it" } else { "" };
    bail!(
        "the NVIDIA driver supports CUDA {version}, but the kernels were built by nvcc {nvcc_version}; \
         update the driver{rebuild}, or pass --device cpu"
    )
}

/// Whether this machine has an NVIDIA card, even one that cannot be used.
pub fn card_is_present() -> bool {
    let driver_sees_one =
        driver_is_installed() && result::init().and_then(|()| result::device::get_count()).is_ok_and(|count| count > 0);
    driver_sees_one
        || fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(|it| is_card(&it.path()))
}

/// PCI vendor 0x10de is NVIDIA, and class 0x03 covers display and 3D controllers.
fn is_card(pci_device: &Path) -> bool {
    let has = |file, prefix| fs::read_to_string(pci_device.join(file)).is_ok_and(|text| text.starts_with(prefix));
    has("vendor", "0x10de") && has("class", "0x03")
}

pub fn mebibytes(bytes: usize) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

pub trait Explained<T> {
    /// Words an error from a device that was working until now.
    fn explained(self) -> Result<T>;
}

impl<T> Explained<T> for Result<T, DriverError> {
    fn explained(self) -> Result<T> {
        self.map_err(|DriverError(code)| {
            anyhow!(
                "the CUDA device failed or was lost ({code:?}); check it with nvidia-smi and `trieage doctor`, \
                 then run again, or pass --device cpu"
            )
        })
    }
}
