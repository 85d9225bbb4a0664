//! The experiment through the CUDA kernels.

use anyhow::{Context, Result};
use trieage::backend::cuda::kernels_built;

use super::{TESTS, column, command, folder_with, modes, on_cpu, read, rows, task};
use crate::support::binary::{Folder, Run};
use crate::support::cuda::{Event, Settings, is_emulated, on_emulator, read_log};
use crate::support::harness::Skipped;

tests!(
    a_card_is_checked_and_answers_as_the_cpu_does,
    a_wrong_kernel_stops_the_run_at_the_numeric_check,
    rows_survive_a_device_lost_midway,
);

fn emulated(folder: &Folder, out: &str, settings: &Settings) -> Result<Run> {
    kernels_built().context(Skipped("built without nvcc"))?;
    Run::of(command(folder, "cuda").args(["--out", out]).envs(on_emulator(settings)))
}

fn a_card_is_checked_and_answers_as_the_cpu_does() -> Result<()> {
    kernels_built().context(Skipped("built without nvcc"))?;
    let folder = folder_with(&task())?;
    on_cpu(&folder, &["--out", "cpu"])?.exits_with(0);
    let table = Run::of(command(&folder, "cuda").args(["--out", "cuda"]))?.exits_with(0).stdout;
    assert!(table.contains("Negative cases: 10 of 10 refused") && table.contains("passes a ticket"), "{table}");
    let manifest = read(&folder, "cuda/manifest.json")?;
    assert!(manifest["device"]["kind"] == "cuda" && manifest["numeric_check"].is_string(), "{manifest}");

    // A random model's free text has near ties, which rounding may turn.
    for mode in modes().iter().filter(|mode| *mode != "free") {
        let (cpu, cuda) = (rows(&folder, &format!("cpu/{mode}.jsonl"))?, rows(&folder, &format!("cuda/{mode}.jsonl"))?);
        assert_eq!(column(&cuda, "raw"), column(&cpu, "raw"), "{mode}");
        assert_eq!(cuda[0]["duration_ms"].is_null(), is_emulated());
    }
    let report = std::fs::read_to_string(folder.path("cuda/report.html"))?;
    for text in [table, report] {
        assert_eq!((text.contains("keeps no time"), text.contains(" ms")), (is_emulated(), !is_emulated()));
    }
    Ok(())
}

fn a_wrong_kernel_stops_the_run_at_the_numeric_check() -> Result<()> {
    let folder = folder_with(&task())?;
    let settings = Settings { miscalculate: Some("rms_norm".into()), ..Settings::default() };
    emulated(&folder, "run", &settings)?.fails_saying(&["differ from the CPU's", "doctor"]);
    assert!(!folder.path("run").exists());
    Ok(())
}

fn rows_survive_a_device_lost_midway() -> Result<()> {
    let folder = folder_with(&task())?;
    let log = folder.path("log");
    emulated(&folder, "whole", &Settings { log: Some(log.clone()), ..Settings::default() })?.exits_with(0);

    // A few passes before the last: after the lock and the free answers, and among a later mode's test tickets.
    let events = read_log(&log)?;
    let passes: Vec<_> = (0..events.len()).filter(|&index| events[index] == Event::GraphLaunch).collect();
    let waits = events[..passes[passes.len() - 10]].iter().filter(|event| **event == Event::Synchronize).count();
    let lost = Settings { lost_after: Some(waits as u64), ..Settings::default() };
    emulated(&folder, "lost", &lost)?.fails_saying(&["rows so far are in lost"]);
    assert_eq!(rows(&folder, "lost/free.jsonl")?, rows(&folder, "whole/free.jsonl")?);
    assert_eq!(column(&rows(&folder, "lost/stepwise.jsonl")?, "problem"), ["error"; TESTS]);
    assert!(folder.path("lost/manifest.json").exists() && !folder.path("lost/report.html").exists());

    assert!(on_cpu(&folder, &["--out", "lost"])?.exits_with(0).stderr.contains("unfinished run"));
    assert_eq!(read(&folder, "lost/manifest.json")?["device"]["kind"], "cpu");
    Ok(())
}
