//! What a test can ask of the emulator, and the environment variables that carry it.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::from_environment);

/// The default is a healthy RTX 3090 with a CUDA 13.0 driver.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// As `cuDriverGetVersion` gives it: 12040 is CUDA 12.4.
    pub driver_version: Option<u32>,
    /// The driver is there but finds no card.
    pub no_device: bool,
    /// 75 is compute capability 7.5.
    pub compute_capability: Option<u32>,
    /// An allocation fails when it would take the total past this.
    pub memory_bytes: Option<usize>,
    /// This many synchronisations succeed. The next fails, and so does every call after it.
    pub lost_after: Option<u64>,
    /// Seeds the order in which a launch's blocks run.
    pub seed: Option<u64>,
    /// Kernels whose name holds this text get their f32 arithmetic wrong, and report nothing.
    pub miscalculate: Option<String>,
    /// The file that [events](crate::Event) are appended to.
    pub log: Option<PathBuf>,
    /// Adds [`Traffic`](crate::Traffic) to each logged launch, which slows it.
    pub traffic: bool,
}

const DRIVER_VERSION: &str = "CUDA_EMULATOR_DRIVER_VERSION";
const NO_DEVICE: &str = "CUDA_EMULATOR_NO_DEVICE";
const COMPUTE_CAPABILITY: &str = "CUDA_EMULATOR_COMPUTE_CAPABILITY";
const MEMORY_BYTES: &str = "CUDA_EMULATOR_MEMORY_BYTES";
const LOST_AFTER: &str = "CUDA_EMULATOR_LOST_AFTER";
const SEED: &str = "CUDA_EMULATOR_SEED";
const MISCALCULATE: &str = "CUDA_EMULATOR_MISCALCULATE";
const LOG: &str = "CUDA_EMULATOR_LOG";
const TRAFFIC: &str = "CUDA_EMULATOR_TRAFFIC";

impl Settings {
    /// The variables that give a process these settings.
    pub fn environment(&self) -> impl Iterator<Item = (&'static str, String)> {
        let variables = [
            (DRIVER_VERSION, self.driver_version.map(|version| version.to_string())),
            (NO_DEVICE, self.no_device.then(|| true.to_string())),
            (COMPUTE_CAPABILITY, self.compute_capability.map(|capability| capability.to_string())),
            (MEMORY_BYTES, self.memory_bytes.map(|bytes| bytes.to_string())),
            (LOST_AFTER, self.lost_after.map(|count| count.to_string())),
            (SEED, self.seed.map(|seed| seed.to_string())),
            (MISCALCULATE, self.miscalculate.clone()),
            (LOG, self.log.as_ref().map(|path| path.display().to_string())),
            (TRAFFIC, self.traffic.then(|| true.to_string())),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    fn from_environment() -> Self {
        Self {
            driver_version: variable(DRIVER_VERSION),
            no_device: variable(NO_DEVICE).unwrap_or(false),
            compute_capability: variable(COMPUTE_CAPABILITY),
            memory_bytes: variable(MEMORY_BYTES),
            lost_after: variable(LOST_AFTER),
            seed: variable(SEED),
            miscalculate: variable(MISCALCULATE),
            log: variable(LOG),
            traffic: variable(TRAFFIC).unwrap_or(false),
        }
    }
}

/// Panics on a value that does not parse: ignoring it would let a test pass without the fault that it asked for.
fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}; expected a {}", std::any::type_name::<T>())))
}
