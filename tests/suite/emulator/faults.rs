//! Each fault that the emulator claims to catch, beside a twin that passes; and the failures that it injects.

use anyhow::Result;
use libtest_mimic::Trial;

use super::stage::{Host, Scene};
use crate::support::cuda::Settings;
use crate::support::harness::trial;

tests![
    refuses_a_launch_over_the_limits_of_sm_86,
    refuses_forbidden_calls_during_capture,
    a_host_that_does_not_wait_reads_old_data,
    blocks_run_in_an_order_that_the_seed_decides,
    injected_failures_come_as_the_drivers_error_codes,
    only_the_named_kernel_miscalculates;
    broken_kernels(),
];

/// A kernel of faults.cu, its blocks, and what the report must say of the thread, the instruction and the problem.
const BROKEN_KERNELS: [(&str, u32, [&str; 3]); 18] = [
    ("global_overrun", 1, ["[0,", "ld.global", "out of bounds: 4 bytes at 1024 in an allocation of 1024"]),
    ("shared_overrun", 1, ["[63,", "st.shared", "out of bounds: 4 bytes at 256 in shared memory of 256"]),
    ("misaligned_vector", 1, ["[5,", "ld.global.v4", "misaligned"]),
    ("unwritten_global", 1, ["[0,", "ld.global", "unwritten global memory"]),
    ("unwritten_shared", 1, ["[0,", "ld.shared", "unwritten shared memory"]),
    ("unwritten_local", 1, ["[0,", "ld.local", "unwritten local memory"]),
    ("read_before_barrier", 1, ["[32,", "ld.shared", "race: thread 31 wrote"]),
    ("overwrite_before_barrier", 1, ["[63,", "st.volatile.shared", "race: another thread read"]),
    ("two_writers", 1, ["[40,", "st.shared", "race: thread 0 wrote"]),
    ("lanes_without_syncwarp", 1, ["[0,", "ld.shared", "race: thread 1 wrote"]),
    ("copy_read_before_wait", 1, ["[0,", "ld.shared", "has not been waited for"]),
    ("copy_barrier_before_wait", 1, ["[0,", "ld.shared", "race: thread 1 wrote"]),
    ("divergent_barrier", 1, ["", "bar.sync", "divergent synchronisation"]),
    ("shuffle_from_exited_lane", 1, ["[0,", "shfl.sync", "a lane that takes no part"]),
    ("unknown_instruction", 1, ["[0,", "pmevent 1", "unknown instruction"]),
    ("blocks_write_one_place", 8, ["[0,", "st.global", "conflict between blocks"]),
    ("last_block_without_fence", 8, ["", "ld.global.cg", "conflict between blocks"]),
    ("last_block_reads_stale_cache", 8, ["[0,", "ld.global.nc", "stale read"]),
];

fn broken_kernels() -> Vec<Trial> {
    let check = |(kernel, blocks, [thread, instruction, problem]): (&'static str, u32, [&'static str; 3])| {
        trial(&format!("{}::catches_{kernel}", module_path!()), move || {
            let fixed = Scene { blocks, ..Scene::of(kernel) };
            assert_mirrors(&fixed)?;
            let place = [format!("kernel {kernel},"), format!("thread {thread}"), format!("at `{instruction}")];
            assert_reports(&Scene { broken: true, ..fixed }, &[&place[0], &place[1], &place[2], problem])
        })
    };
    BROKEN_KERNELS.into_iter().map(check).collect()
}

fn assert_mirrors(scene: &Scene) -> Result<()> {
    assert_eq!(scene.output(&Settings::default())?[..64], (0..64).rev().collect::<Vec<u32>>());
    Ok(())
}

fn assert_reports(scene: &Scene, words: &[&str]) -> Result<()> {
    let stderr = scene.run(&Settings::default())?.exits_with(1).stderr;
    let report = stderr.lines().next().unwrap_or_default();
    assert!(words.iter().all(|word| report.contains(word)), "want {words:?} in: {report}");
    Ok(())
}

fn refuses_a_launch_over_the_limits_of_sm_86() -> Result<()> {
    let plain = Scene::of("global_overrun");
    let sharing = |dynamic_shared_bytes, host| Scene { dynamic_shared_bytes, host, ..plain.clone() };
    assert_mirrors(&sharing(48 << 10, Host::Launches))?;
    assert_mirrors(&sharing(99 << 10, Host::OptsInToSharedMemory))?;
    for (scene, problem) in [
        (sharing((48 << 10) + 1, Host::Launches), "49153 bytes of dynamic shared memory"),
        (sharing((99 << 10) + 1, Host::OptsInToSharedMemory), "101377 bytes of shared memory"),
        (Scene { threads: 1025, ..plain.clone() }, "a block of [1025, 1, 1]"),
        (Scene { blocks: 0, ..plain.clone() }, "a grid of [0, 1, 1]"),
    ] {
        assert_reports(&scene, &["kernel global_overrun", "over sm_86's limits", problem])?;
    }
    Ok(())
}

fn refuses_forbidden_calls_during_capture() -> Result<()> {
    let scene = |host| Scene { host, ..Scene::of("global_overrun") };
    assert_mirrors(&scene(Host::Replays))?;
    assert_reports(&scene(Host::AllocatesInCapture), &["forbidden during capture: an allocation"])?;
    assert_reports(&scene(Host::SynchronizesInCapture), &["forbidden during capture: a synchronisation"])
}

fn a_host_that_does_not_wait_reads_old_data() -> Result<()> {
    let patient = Scene::of("global_overrun");
    assert_mirrors(&patient)?;
    assert_eq!(Scene { host: Host::ReadsWithoutWaiting, ..patient }.output(&Settings::default())?, [0; 256]);
    Ok(())
}

fn blocks_run_in_an_order_that_the_seed_decides() -> Result<()> {
    let scene = Scene { blocks: 20, output_words: 21, ..Scene::of("block_order") };
    let order = |seed| anyhow::Ok(scene.output(&Settings { seed, ..Settings::default() })?.split_off(1));
    let mut seeded = order(Some(7))?;
    assert_eq!(seeded, order(Some(7))?);
    assert_ne!(seeded, order(None)?);
    assert!(!seeded.is_sorted() && !order(None)?.is_sorted());
    seeded.sort_unstable();
    assert_eq!(seeded, (0..20).collect::<Vec<u32>>());
    Ok(())
}

fn injected_failures_come_as_the_drivers_error_codes() -> Result<()> {
    let (scene, healthy) = (Scene::of("global_overrun"), Settings::default);
    // The scene allocates 3,072 bytes and waits twice.
    scene.output(&Settings {
        memory_bytes: Some(3072),
        lost_after: Some(2),
        compute_capability: Some(80),
        ..healthy()
    })?;
    for (settings, code) in [
        (Settings { driver_version: Some(11080), ..healthy() }, "UNSUPPORTED_PTX_VERSION"),
        (Settings { no_device: true, ..healthy() }, "NO_DEVICE"),
        (Settings { compute_capability: Some(75), ..healthy() }, "NO_BINARY_FOR_GPU"),
        (Settings { memory_bytes: Some(3071), ..healthy() }, "OUT_OF_MEMORY"),
        (Settings { lost_after: Some(1), ..healthy() }, "LAUNCH_FAILED"),
    ] {
        let run = scene.run(&settings)?;
        assert_eq!(run.stderr.lines().count(), 1, "the emulator adds nothing: {}", run.stderr);
        run.fails_saying(&[code]);
    }
    Ok(())
}

fn only_the_named_kernel_miscalculates() -> Result<()> {
    let scene = Scene { threads: 32, input: vec![2_f32.to_bits(); 64], output_words: 512, ..Scene::of("floats") };
    let two_times_two_plus_one = |name: &str| {
        let output = scene.output(&Settings { miscalculate: Some(name.into()), ..Settings::default() })?;
        anyhow::Ok(f32::from_bits(output[0]))
    };
    assert_eq!((two_times_two_plus_one("integers")?, two_times_two_plus_one("float")?), (5.0, 5.3125));
    Ok(())
}
