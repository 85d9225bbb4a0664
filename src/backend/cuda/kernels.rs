//! The compiled kernels, and how one is launched.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use cudarc::driver::{CudaFunction, DeviceRepr, DriverError, LaunchArgs, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use super::device::{Device, Explained};
use super::product;

/// What `build.rs` made of `kernels/`.
pub struct Build {
    fatbin: &'static [u8],
    pub nvcc_version: &'static str,
    pub targets: &'static str,
}

pub const BUILD: Option<Build> = cfg_select! {
    cuda_kernels => Some(Build {
        fatbin: include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")),
        nvcc_version: env!("TRIEAGE_NVCC_VERSION"),
        targets: env!("TRIEAGE_CUDA_TARGETS"),
    }),
    _ => None,
};

/// Every kernel but the products, with its threads a block.
const BLOCK_SIZES: [(&str, u32); 15] = [
    ("attend_64", 128),
    ("attend_128", 128),
    ("compare", 256),
    ("copy_pages", 128),
    ("draw", 512),
    ("embed", 128),
    ("gather_reads", 128),
    ("norm_heads", 128),
    ("pick_allowed_rows", 256),
    ("pick_from_scores", 256),
    ("pick_value", 256),
    ("rms_norm", 256),
    ("standardise", 256),
    ("sweep", 256),
    ("tap", 256),
];

/// A value with the layout of a kernel's parameter.
pub trait Argument {
    fn push<'a>(&'a self, launch: &mut LaunchArgs<'a>);
}

impl<T: DeviceRepr> Argument for T {
    fn push<'a>(&'a self, launch: &mut LaunchArgs<'a>) {
        launch.arg(self);
    }
}

/// Defines structs that kernels take by value. Their fields are those of the kernel's struct, in order.
macro_rules! parameters {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        $visibility struct $name { $($visibility $field: $type),* }
        // SAFETY: `repr(C)` lays numbers out as nvcc does.
        unsafe impl cudarc::driver::DeviceRepr for $name {}
    )*};
}
pub(super) use parameters;

pub struct Kernels {
    device: Arc<Device>,
    by_name: HashMap<String, (CudaFunction, u32)>,
}

impl Kernels {
    /// Loads every kernel now, so that no pass waits for one.
    pub fn load(device: &Arc<Device>, build: &Build) -> Result<Self> {
        let unloadable = |DriverError(code)| {
            anyhow!(
                "the driver cannot load the kernels that nvcc {} built for {} ({code:?}); \
                 check nvidia-smi and update the driver, or pass --device cpu",
                build.nvcc_version,
                build.targets
            )
        };
        let image = Ptx::from_binary(build.fatbin.to_vec());
        let module = device.stream.context().load_module(image).map_err(unloadable)?;
        let mut by_name = HashMap::new();
        let others = BLOCK_SIZES.map(|(name, threads)| (name.to_owned(), threads));
        for (name, threads) in product::block_sizes().chain(others) {
            let function = module.load_function(&name).map_err(unloadable)?;
            by_name.insert(name, (function, threads));
        }
        Ok(Self { device: device.clone(), by_name })
    }

    /// Queues a kernel, unless its grid is empty.
    ///
    /// # Safety
    /// The arguments must be the kernel's, and meet the contract above it in `kernels/`.
    pub unsafe fn launch(&self, name: &str, grid: [usize; 3], arguments: &[&dyn Argument]) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let (function, threads) = &self.by_name[name];
        let mut launch = self.device.stream.launch_builder(function);
        arguments.iter().for_each(|argument| argument.push(&mut launch));
        let grid_dim = grid.map(|blocks| blocks as u32).into();
        let config = LaunchConfig { grid_dim, block_dim: (*threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the caller answers for the arguments.
        unsafe { launch.launch(config) }.map(drop).explained()
    }
}
