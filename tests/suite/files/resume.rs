//! `--resume`: no row lost or doubled, and never another job's.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{SCHEMA, classify, classify_piped, folder, process, run, run_after, sample};
use crate::support::models::fixture;

tests![
    a_file_that_stops_anywhere_is_finished,
    after_a_kill,
    after_a_full_disk,
    another_job_is_refused,
    a_file_that_was_edited_or_is_in_use_is_refused,
];

const OUTPUTS: [&str; 2] = ["out.jsonl", "out.csv"];

fn many(count: usize) -> String {
    (0..count).fold("id,text\n".to_owned(), |table, id| table + &format!("{id},\"ticket\nnumber {id}\"\n"))
}

fn a_file_that_stops_anywhere_is_finished() -> Result<()> {
    let folder = folder()?;
    folder.write_rows("t.jsonl", &["", "=a \"b\"\r\nc", "é"].map(|text| serde_json::json!({"text": text})))?;
    for output in OUTPUTS {
        let resume = || classify(&folder, "t.jsonl", &["-o", output, "--resume"]);
        resume()?.exits_with(3);
        let whole = fs::read(folder.path(output))?;
        let near_an_end = |&length: &usize| whole[length.saturating_sub(2)..].iter().take(4).any(|&byte| byte == b'\n');
        for length in (0..=whole.len()).filter(|length| length % 61 < 2 || near_an_end(length)) {
            folder.write(output, &whole[..length])?;
            // The failed row counts, whichever run wrote it.
            assert!(resume()?.exits_with(3).stderr.contains("2 accepted"));
            assert!(fs::read(folder.path(output))? == whole, "{output}, cut at {length}");
        }
    }
    Ok(())
}

fn after_a_kill() -> Result<()> {
    let (folder, table) = (folder()?, many(60));
    for output in OUTPUTS {
        let whole = format!("whole-{output}");
        classify_piped(&folder, table.clone(), &["-o", &whole])?.exits_with(0);
        let mut command = process(&folder, &["classify", "-", "-o", output]);
        let mut child = command.args(SCHEMA).stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        child.stdin.as_mut().unwrap().write_all(many(30).as_bytes())?;
        let deadline = Instant::now() + Duration::from_secs(60);
        while folder.path(output).metadata().map_or(0, |file| file.len()) < 1000 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill()?;
        child.wait()?;
        let changed = table.replace("number 1\"", "number one\"");
        classify_piped(&folder, changed, &["-o", output, "--resume"])?.fails_saying(&["result 2 is not that of"]);
        let resumed = classify_piped(&folder, table.clone(), &["-o", output, "--resume"])?.exits_with(0);
        assert!(resumed.stderr.contains("Resuming after"), "{}", resumed.stderr);
        assert_eq!(fs::read_to_string(folder.path(output))?, fs::read_to_string(folder.path(whole))?);
    }
    Ok(())
}

fn after_a_full_disk() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", many(100))?;
    for output in OUTPUTS {
        let whole = format!("whole-{output}");
        classify(&folder, "t.csv", &["-o", &whole])?.exits_with(0);
        let args = [&["classify", "t.csv", "-o", output], &SCHEMA[..]].concat();
        run_after(&folder, "trap '' XFSZ; ulimit -f 4", &args)?.fails_saying(&["cannot write", output, "--resume"]);
        assert_eq!(folder.path(output).metadata()?.len(), 4096);
        run(&folder, &args)?.fails_saying(&["exists", "--resume"]);
        classify(&folder, "t.csv", &["-o", output, "--resume", "--batch", "3"])?.exits_with(0);
        assert_eq!(fs::read_to_string(folder.path(output))?, fs::read_to_string(folder.path(whole))?);
    }
    Ok(())
}

fn another_job_is_refused() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", many(5))?;
    folder.write("longer.csv", many(6))?;
    folder.write("prompt.txt", "Sort it.")?;
    classify(&folder, "t.csv", &["-o", "out.csv"])?.exits_with(0);
    let half = fs::read(folder.path("out.csv"))?[..400].to_vec();
    folder.write("out.csv", &half)?;
    let resume = |file, more: &[&str]| classify(&folder, file, &[&["-o", "out.csv", "--resume"], more].concat());
    resume("longer.csv", &[])?.fails_saying(&["the input changed", "--overwrite"]);
    resume("t.csv", &["--prompt", "prompt.txt"])?.fails_saying(&["the task changed"]);
    resume("t.csv", &["--model", &fixture("tiny-llama")])?.fails_saying(&["the model changed"]);
    resume("t.csv", &["--decode", "exact"])?.fails_saying(&["the options changed"]);
    fs::remove_file(folder.path(".out.csv.job"))?;
    resume("t.csv", &[])?.fails_saying(&[".out.csv.job", "missing"]);
    assert!(fs::read(folder.path("out.csv"))? == half);

    let with_head = |column| {
        run(&folder, &["fit", &sample("clean.csv"), "--label-column", column, "-o", "head", "--overwrite"])?
            .exits_with(0);
        run(&folder, &["classify", "t.csv", "--head", "head", "-o", "out.jsonl", "--resume"])
    };
    with_head("Urgent")?.exits_with(0);
    with_head("Category")?.fails_saying(&["the task changed"]);
    Ok(())
}

fn a_file_that_was_edited_or_is_in_use_is_refused() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", many(5))?;
    for output in OUTPUTS {
        let resume = || classify(&folder, "t.csv", &["-o", output, "--resume"]);
        resume()?.exits_with(0);
        let in_use = File::open(folder.path(output))?;
        in_use.lock()?;
        resume()?.fails_saying(&["another run is writing"]);
        in_use.unlock()?;

        let whole = fs::read_to_string(folder.path(output))?;
        let mut rows: Vec<_> = whole.split_inclusive(if output == "out.csv" { "\r\n" } else { "\n" }).collect();
        rows.remove(2);
        folder.write(output, rows.concat())?;
        resume()?.fails_saying(&["is not that of the input's ticket"]);
        assert_eq!(fs::read_to_string(folder.path(output))?, rows.concat());
    }
    Ok(())
}
