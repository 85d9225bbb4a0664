//! A device that cannot be used gives one line with the cause and the fix.

use anyhow::{Context, Error, Result};
use libtest_mimic::Trial;
use trieage::backend::Backend;
use trieage::backend::cuda::{Cuda, kernels_built};

use super::{REPLAY, Rig, alone};
use crate::support::binary::{Folder, Run};
use crate::support::cuda::{Settings, on_emulator, without_cuda};
use crate::support::harness::Skipped;
use crate::support::models::fixture;

tests![a_card_that_cannot_be_used_stops_the_command_with_the_fix; failures_midway()];

#[track_caller]
fn assert_says(error: Option<Error>, words: &[&str]) -> Result<()> {
    let line = format!("{:#}", error.context("there was no error")?);
    let has_all = words.iter().chain(&["--device cpu"]).all(|word| line.contains(word));
    assert!(has_all && !line.contains('\n'), "want one line with {words:?}, got: {line}");
    Ok(())
}

fn a_card_that_cannot_be_used_stops_the_command_with_the_fix() -> Result<()> {
    kernels_built().context(Skipped("built without nvcc"))?;
    let (folder, model, healthy) = (Folder::new()?, fixture("tiny-qwen2"), Settings::default);
    let old_driver = on_emulator(&Settings { driver_version: Some(11080), ..healthy() });
    let old_card = on_emulator(&Settings { compute_capability: Some(75), ..healthy() });
    let no_device = on_emulator(&Settings { no_device: true, ..healthy() });
    for (device, environment, [cause, fix]) in [
        ("auto", old_driver, ["supports CUDA 11.8", "update the driver"]),
        ("auto", old_card, ["compute capability 7.5", "choose another card"]),
        ("cuda", no_device, ["no device", "CUDA_VISIBLE_DEVICES"]),
        ("cuda", without_cuda(), ["NVIDIA driver", "--device cpu"]),
    ] {
        let mut command = folder.command(["classify", "--text", "Hello", "--model", &model, "--device", device]);
        Run::of(command.envs(environment))?.fails_saying(&[cause, fix]);
    }
    Ok(())
}

fn failures_midway() -> Vec<Trial> {
    const WAITS: u64 = 40;
    let small = on_emulator(&Settings { memory_bytes: Some(16 << 20), ..Settings::default() });
    let lost = on_emulator(&Settings { lost_after: Some(WAITS), ..Settings::default() });
    vec![
        alone("failures::a_failed_allocation_gives_the_sizes", small, || {
            let (cuda, twelve_mebibytes) = (Cuda::open()?, vec![0.0; 3 << 20]);
            let first = cuda.vector(&twelve_mebibytes)?;
            assert_says(
                cuda.vector(&twelve_mebibytes).err(),
                &["out of memory", "12 MiB more", "4 MiB of 16 MiB free"],
            )?;
            drop(first);
            cuda.vector(&twelve_mebibytes).map(drop)
        }),
        alone("failures::a_lost_device_fails_every_later_pass_and_drops_quietly", lost, || {
            let mut rig = Rig::new("qwen2", 1)?;
            let batch = rig.batch(1, &[1], 1, false);
            rig.run(&batch, REPLAY)?;
            assert_says((0..WAITS).find_map(|_| rig.run(&batch, REPLAY).err()), &["was lost", "nvidia-smi"])?;
            assert_says(rig.run(&batch, REPLAY).err(), &["was lost"])
        }),
    ]
}
