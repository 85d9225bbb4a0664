//! What a run does to the folder that it is given.

use std::fs::{self, File};

use anyhow::Result;

use super::{TESTS, folder_with, on_cpu, rows, task};

tests!(
    each_run_gets_a_new_folder_by_default,
    a_finished_run_is_replaced_only_when_asked,
    a_users_own_file_is_never_replaced,
    a_run_that_is_alive_keeps_its_folder,
);

fn each_run_gets_a_new_folder_by_default() -> Result<()> {
    let folder = folder_with(&task())?;
    for report in ["runs/001/report.html", "runs/002/report.html"] {
        assert!(on_cpu(&folder, &[])?.exits_with(0).stdout.contains(report));
        assert!(folder.path(report).exists());
    }
    Ok(())
}

fn a_finished_run_is_replaced_only_when_asked() -> Result<()> {
    let folder = folder_with(&task())?;
    let notes = folder.write("run/notes.jsonl", "mine")?;
    on_cpu(&folder, &["--out", "run"])?.exits_with(0);
    let report = folder.write("run/report.html", "the first")?;

    on_cpu(&folder, &["--out", "run"])?.fails_saying(&["finished run", "--overwrite"]);
    on_cpu(&folder, &["--out", "run", "--overwrite", "--context", "2"])?.fails_saying(&["context"]);
    assert_eq!(fs::read_to_string(&report)?, "the first", "a run that cannot start spoils nothing");

    on_cpu(&folder, &["--out", "run", "--overwrite"])?.exits_with(0);
    assert!(fs::read_to_string(&report)?.starts_with("<!doctype html>"));
    assert_eq!(rows(&folder, "run/greedy.jsonl")?.len(), TESTS);
    assert_eq!(fs::read_to_string(notes)?, "mine");
    Ok(())
}

fn a_users_own_file_is_never_replaced() -> Result<()> {
    for name in ["report.html", "manifest.json", "greedy.jsonl"] {
        let folder = folder_with(&task())?;
        let own = folder.write(name, "{}")?;
        on_cpu(&folder, &["--out", ".", "--overwrite"])?.fails_saying(&[name, "no part of a run"]);
        on_cpu(&folder, &["--out", name])?.fails_saying(&[name, "is a file"]);
        assert_eq!(fs::read_to_string(own)?, "{}");
    }
    Ok(())
}

fn a_run_that_is_alive_keeps_its_folder() -> Result<()> {
    let folder = folder_with(&task())?;
    let saved = folder.write("run/free.jsonl", "so far")?;
    let alive = File::create(folder.path("run/trieage-unfinished"))?;
    alive.lock()?;
    on_cpu(&folder, &["--out", "run"])?.fails_saying(&["another experiment is running"]);
    assert_eq!(fs::read_to_string(saved)?, "so far");

    alive.unlock()?;
    assert!(on_cpu(&folder, &["--out", "run"])?.exits_with(0).stderr.contains("unfinished run"));
    assert_eq!(rows(&folder, "run/free.jsonl")?.len(), TESTS);
    Ok(())
}
