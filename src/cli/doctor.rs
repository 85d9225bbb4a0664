//! `trieage doctor`: names the device, and checks its numbers against the CPU's.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use trieage::backend::cpu::Isa;
use trieage::backend::{DeviceChoice, DeviceKind, cuda};
use trieage::eval::doctor::{Check, check_kernels, check_small_models, compare_with_cpu};
use trieage::task::{BUILT_IN, Task};

use super::{Done, Shared};

pub fn run(shared: &Shared) -> Result<Done> {
    let choice = shared.device();
    let fact = |name: &str, value: &str| writeln!(stdout(), "{name:16}{value}");
    // What needs no card comes first, so that it is shown even when the card cannot be opened.
    fact("trieage", env!("CARGO_PKG_VERSION"))?;
    fact("kernels built", &cuda::kernels_built().unwrap_or("none: built without nvcc".into()))?;
    let describe = |kind| -> Result<_> {
        let device = DeviceChoice { kind, ..choice }.open()?;
        let description = device.describe();
        fact(description.kind, &description.name)?;
        description.details.iter().try_for_each(|(name, value)| fact(&format!("  {name}"), value))?;
        Ok(device)
    };
    let mut device = describe(DeviceKind::Cpu)?;
    if choice.takes_cuda() {
        device = describe(DeviceKind::Cuda)?;
    } else if choice.isa.unwrap_or_else(Isa::best) == Isa::Portable {
        writeln!(stdout(), "\nskipped: the portable path is itself the reference")?;
        return Ok(Done::Fine);
    }

    writeln!(stdout(), "\nChecking {} against the CPU reference:", device.describe().kind)?;
    let mut failed = 0;
    let mut report = |checks: Vec<Check>| {
        failed += checks.iter().filter(|check| !check.passed()).count();
        checks.iter().try_for_each(|check| writeln!(stdout(), "{check}"))
    };
    report(check_kernels(&device)?)?;
    report(check_small_models(&choice)?)?;
    if shared.model.is_some() {
        let (checkpoint, mut engine) = shared.load()?;
        report(vec![compare_with_cpu(&mut engine, &checkpoint, &Task::load(BUILT_IN)?)?])?;
    } else {
        writeln!(stdout(), "Add --model NAME to compare scores on real weights too.")?;
    }
    ensure!(
        failed == 0,
        "{failed} of the checks failed, so this device's answers cannot be trusted; use --device cpu --isa portable, \
         and report this output"
    );
    Ok(Done::Fine)
}
