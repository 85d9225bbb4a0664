//! What is too large is refused within a cap on memory, and what is too long can be shortened.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use serde_json::json;
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::engine::Engine;
use trieage::model::Checkpoint;
use trieage::records::text_hash;
use trieage::task::{Classifier, Decode, Task};

use super::{SCHEMA, cells, classify, column, folder, run, run_after, sample};
use crate::support::binary::{Folder, Run};
use crate::support::devices::{On, cpu_and_cuda};
use crate::support::models::{fixture, reported_cases};

tests![
    a_line_that_is_larger_than_memory_is_one_bad_row,
    a_row_of_very_many_cells_is_one_bad_row,
    a_quoted_cell_past_the_limit_stops_the_run,
    a_workbook_is_refused_by_its_unpacked_size,
    evaluate_refuses_more_rows_than_it_can_hold,
    shortening_keeps_the_start_and_end_within_the_budget,
    a_head_remembers_its_budget,
    the_reported_long_thread_is_refused_or_marked;
    on_devices![cpu_and_cuda(); an_overlong_ticket_names_the_option_that_shortens_it],
];

/// With 400 MB for all data.
fn capped(folder: &Folder, args: &[&str]) -> Result<Run> {
    run_after(folder, "ulimit -d 400000", &[args, &SCHEMA, &["--threads", "1"]].concat())
}

fn a_line_that_is_larger_than_memory_is_one_bad_row() -> Result<()> {
    let folder = folder()?;
    let forms =
        [("t.csv", "text\nfirst of all\n", "\nlast\n"), ("t.jsonl", "{\"text\":\"a\"}\n", "\n{\"text\":\"b\"}")];
    for (name, before, after) in forms {
        // A hole in a file reads as zeros, and takes no room on disk.
        let mut file = File::create(folder.path(name))?;
        file.write_all(before.as_bytes())?;
        file.seek(SeekFrom::Current(500 << 20))?;
        file.write_all(after.as_bytes())?;
        let rows = capped(&folder, &["classify", name])?.exits_with(3).rows()?;
        assert_eq!(column(&rows, "action"), json!(["accept", "fail", "accept"]));
        assert!(rows[1]["message"].to_string().contains("16 MiB"), "{}", rows[1]);
    }
    Ok(())
}

fn a_row_of_very_many_cells_is_one_bad_row() -> Result<()> {
    let (folder, cells) = (folder()?, "0,".repeat(7 << 20));
    folder.write("t.csv", format!("id,text\n{cells}\n1,a\n"))?;
    folder.write("t.jsonl", format!("{{\"n\":[{cells}0]}}\n{{\"text\":\"a\"}}\n"))?;
    for name in ["t.csv", "t.jsonl"] {
        let rows = capped(&folder, &["classify", name])?.exits_with(3).rows()?;
        assert!(rows[0]["message"].to_string().contains("over the limit") && rows[1]["action"] == "accept", "{rows:?}");
    }
    Ok(())
}

fn a_quoted_cell_past_the_limit_stops_the_run() -> Result<()> {
    let folder = folder()?;
    for (line, count) in [("x".repeat(1023) + "\n", 17 << 10), ("\n".into(), 17 << 20)] {
        folder.write("t.csv", format!("id,text\n1,\"{}", line.repeat(count)))?;
        capped(&folder, &["classify", "t.csv"])?.fails_saying(&["line 2", "over the limit", "close its quote"]);
    }
    Ok(())
}

fn a_workbook_is_refused_by_its_unpacked_size() -> Result<()> {
    let (folder, mut bytes) = (folder()?, fs::read(sample("clean.xlsx"))?);
    // An entry of a zip's directory has its unpacked size at byte 24.
    let entry = bytes.windows(4).position(|mark| mark == b"PK\x01\x02").context("a directory")?;
    bytes[entry + 24..][..4].copy_from_slice(&(2_u32 << 30).to_le_bytes());
    folder.write("t.xlsx", bytes)?;
    capped(&folder, &["classify", "t.xlsx"])?.fails_saying(&["t.xlsx", "1 GiB", "CSV"]);
    Ok(())
}

fn evaluate_refuses_more_rows_than_it_can_hold() -> Result<()> {
    let folder = folder()?;
    folder.write("t.txt", "a\n".repeat(5_000_000))?;
    folder.write("results.jsonl", "")?;
    let args = [&["evaluate", "results.jsonl", "--labels", "t.txt"], &SCHEMA[..]].concat();
    run_after(&folder, "ulimit -d 1000000", &args)?.fails_saying(&["t.txt", "1048576 rows", "sample"]);
    Ok(())
}

fn thread() -> String {
    format!("My parcel is late. {}Signed, Zoë", "Voilà 退款 again. ".repeat(400))
}

fn an_overlong_ticket_names_the_option_that_shortens_it(on: On) -> Result<()> {
    let (texts, model) = ([thread(), "Short.".into()], fixture("tiny-qwen2"));
    let refused = on.classify(&model, &texts, &["--context", "512"])?.exits_with(3).rows()?;
    assert!(refused[0]["message"].to_string().contains("too long"), "{}", refused[0]);
    let shortened = on.classify(&model, &texts, &["--context", "512", "--shorten-to", "64"])?.exits_with(0);
    let rows = shortened.rows()?;
    assert!(rows[0]["shortened"]["from"].as_u64() > Some(512) && rows[0]["text_hash"] == text_hash(&texts[0]));
    assert!(rows[1].get("shortened").is_none() && shortened.stderr.contains("start and end: 1"));
    on.classify(&model, &texts, &["--shorten-to", "3"])?.exits_with(2);
    Ok(())
}

fn shortening_keeps_the_start_and_end_within_the_budget() -> Result<()> {
    let checkpoint = Checkpoint::open(&fixture("tiny-qwen2"), &|_| {})?;
    let device = DeviceChoice { kind: DeviceKind::Cpu, ..DeviceChoice::default() }.open()?;
    let mut prepared =
        Classifier::new(Engine::load(device, &checkpoint, None)?, &checkpoint, Task::load("tickets")?)?.prepared;
    let (text, tokens) = (thread(), |text: &str| checkpoint.tokenizer.encode(text).map(|tokens| tokens.len()));
    for budget in 32..120 {
        prepared.task.shorten_to = Some(budget);
        let (short, lengths) = prepared.shortened(&text, Decode::Greedy)?.context("it is over the budget")?;
        let (start, end) = short.split_once("\n[...]\n").context("a gap")?;
        assert!(text.starts_with(start) && text.ends_with(end) && start.len() > 8 && end.len() > 4, "{short}");
        assert_eq!((lengths.from, lengths.to), (tokens(&text)?, tokens(&short)?));
        assert!((budget - 8..=budget).contains(&lengths.to), "{} of {budget}", lengths.to);
    }
    prepared.task.shorten_to = Some(tokens(&text)?);
    assert_eq!(prepared.shortened(&text, Decode::Greedy)?, None);

    // A head does not read the quoted part, so what it reads is within the budget.
    prepared.task.shorten_to = Some(64);
    assert_eq!(prepared.shortened(&format!("My parcel is late.\n> {text}"), Decode::Fitted)?, None);
    Ok(())
}

fn a_head_remembers_its_budget() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", format!("text,team\nmy bill,a\n\"{}\",b\nthat invoice,a\nno packet,b\n", thread()))?;
    let fit = ["fit", "t.csv", "--label-column", "team", "-o", "head", "--context", "512"];
    run(&folder, &fit)?.fails_saying(&["line 3", "too long"]);
    let fitted = run(&folder, &[&fit[..], &["--shorten-to", "64"]].concat())?.exits_with(0);
    assert!(fitted.stderr.contains("to 64 tokens, as it did 1 of these"), "{}", fitted.stderr);

    let answer =
        |more: &[&str]| run(&folder, &[&["classify", "t.csv", "--head", "head", "--context", "512"], more].concat());
    let length = |more| Ok::<_, anyhow::Error>(answer(more)?.exits_with(0).rows()?[1]["shortened"]["to"].as_u64());
    std::assert_matches!((length(&[])?, length(&["--shorten-to", "128"])?), (Some(56..=64), Some(120..=128)));
    answer(&["-o", "out.csv"])?.exits_with(0);
    let sheet = cells(&folder.path("out.csv"), b',')?;
    assert!(sheet[0][7] == "trieage_shortened" && sheet[1][7].is_empty() && sheet[2][7].starts_with("from "));
    // The head knows the ticket by its whole text.
    run(&folder, &["evaluate", "out.csv", "--labels", "t.csv", "--head", "head"])?
        .fails_saying(&["fitted on every one"]);
    Ok(())
}

fn the_reported_long_thread_is_refused_or_marked() -> Result<()> {
    let case = reported_cases()?.into_iter().find(|case| case["id"] == "r42").context("the case is listed")?;
    let (folder, input) = (Folder::new()?, &case["input"]);
    folder.write("schema.json", input["schema"].to_string())?;
    folder.write(
        "t.txt",
        input["text"].as_str().context("a text")?.repeat(input["repeat"].as_u64().context("a count")? as usize),
    )?;
    let context = input["context_tokens"].to_string();
    let refused = classify(&folder, "t.txt", &["--context", &context])?.exits_with(3).json()?;
    assert!(refused["message"].to_string().contains("the context holds 512"), "{refused}");
    let row = classify(&folder, "t.txt", &["--context", &context, "--shorten-to", "100"])?.exits_with(0).json()?;
    assert!(row["shortened"].is_object() && case["accept"].as_array().context("texts")?.contains(&row["raw"]), "{row}");
    Ok(())
}
