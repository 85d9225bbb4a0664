//! Every form of one export gives what the clean one gives, in `classify`, `fit` and `evaluate`.

use std::fs;

use anyhow::Result;
use serde_json::json;
use trieage::records::text_hash;
use trieage::task::Task;

use super::{SCHEMA, classify, classify_piped, column, folder, run, sample, tickets};
use crate::support::harness::trial;

tests![
    plain_text_is_one_ticket_a_line,
    a_legacy_encoding_is_named_and_never_garbled,
    files_that_are_not_text_are_refused,
    several_sheets_get_a_message,
    seeded_tables_read_back_as_they_were_written,
    a_task_can_keep_its_examples_in_an_export,
    labels_from_a_table_are_scored_with_no_task;
    SAMPLES.map(|name| trial(&format!("{}::same_as_clean::{name}", module_path!()), move || same_as_clean(name, &[]))).into(),
];

const SAMPLES: [&str; 17] = [
    "clean.csv",
    "clean.tsv",
    "mark-and-crlf.csv",
    "old-mac.csv",
    "semicolons.csv",
    "unicode-text.txt",
    "utf-16-be.csv",
    "title.csv",
    "empty-rows.csv",
    "untidy-labels.csv",
    "spaced.csv",
    "joined.csv",
    "columns.jsonl",
    "array.json",
    "one-line.json",
    "clean.xlsx",
    "title-and-notes.xlsx",
];

fn same_as_clean(name: &str, options: &[&str]) -> Result<()> {
    let folder = folder()?;
    let everything = |file: &str, options: &[&str]| -> Result<_> {
        let results = classify(&folder, file, options)?.exits_with(0).stdout;
        assert_eq!(classify_piped(&folder, fs::read(file)?, options)?.exits_with(0).stdout, results, "from a pipe");
        folder.write("results.jsonl", &results)?;
        let evaluate = [&["evaluate", "results.jsonl", "--labels", file, "--json"], &SCHEMA[..], options].concat();
        let scores = run(&folder, &evaluate)?.exits_with(0).json()?;
        assert_eq!(json!([scores["labelled"], scores["missing"], scores["blank_labels"]]), json!([9, 0, 0]));

        let has_label_key = ["tickets.jsonl", "one-line.json"].iter().any(|name| file.ends_with(name));
        let columns: &[&str] =
            if has_label_key { &[] } else { &["--label-column", "category", "--label-column", "urgent"] };
        let mut heads = Vec::new();
        for fields in [columns, &SCHEMA] {
            run(&folder, &[&["fit", file, "-o", "head", "--overwrite"], fields, options].concat())?.exits_with(0);
            heads.push(fs::read(folder.path("head"))?);
        }
        Ok((results, scores, heads))
    };
    let (got, want) = (everything(&sample(name), options)?, everything(&sample("tickets.jsonl"), &[])?);
    assert_eq!((got.0, got.1), (want.0, want.1));
    assert!(got.2 == want.2, "the heads differ");
    Ok(())
}

fn plain_text_is_one_ticket_a_line() -> Result<()> {
    let (folder, file) = (folder()?, sample("lines.txt"));
    let texts = ["My invoice is wrong, again.", "Question, where is my parcel?", "[URGENT] café"];
    let piped = classify_piped(&folder, fs::read(&file)?, &[])?.exits_with(0);
    assert!(piped.stderr.contains("one ticket a line; --format"), "{}", piped.stderr);
    for rows in [piped.rows()?, classify(&folder, &file, &[])?.exits_with(0).rows()?] {
        assert_eq!((column(&rows, "id"), column(&rows, "text_hash")), (json!([1, 2, 3]), json!(texts.map(text_hash))));
    }
    // A table is never taken for lines, and lines that look like one can say that they are not.
    let table = "Nr,Anliegen\n1,Hallo\n";
    classify_piped(&folder, table, &[])?.fails_saying(&["\"Nr\", \"Anliegen\"", "--text-column", "--format text"]);
    assert_eq!(classify_piped(&folder, table, &["--format", "text"])?.exits_with(0).rows()?.len(), 2);
    assert_eq!(tickets("a.json", r#"["one", "two"]"#)?[1].text.as_deref(), Ok("two"));
    Ok(())
}

fn a_legacy_encoding_is_named_and_never_garbled() -> Result<()> {
    let (folder, file) = (folder()?, sample("windows-1252.csv"));
    let answered = classify(&folder, &file, &[])?.exits_with(3);
    let failed: Vec<_> = answered.rows()?.into_iter().filter(|row| row["action"] == "fail").collect();
    assert_eq!(column(&failed, "id"), json!(["009", "010", "012", "014", "015"]));
    assert!(answered.stderr.contains("line 4: not UTF-8") && answered.stderr.contains("--encoding"));
    classify(&folder, &file, &["--encoding", "utf-8"])?.exits_with(3);
    assert!(classify(&folder, &file, &["--encoding", "gbk"])?.exits_with(3).stderr.contains("another --encoding"));
    classify(&folder, &file, &["--encoding", "klingon"])?.exits_with(2);
    run(&folder, &["fit", &file, "--label-column", "Category", "-o", "head"])?.fails_saying(&["line 4", "--encoding"]);

    same_as_clean("windows-1252.csv", &["--encoding", "windows-1252"])?;
    same_as_clean("mark-and-crlf.csv", &["--encoding", "windows-1252"])
}

fn files_that_are_not_text_are_refused() -> Result<()> {
    let folder = folder()?;
    folder.write("bare.csv", "text\nhi\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    classify(&folder, "bare.csv", &[])?.fails_saying(&["bare.csv", "not text", "--encoding utf-16le"]);
    assert_eq!(classify(&folder, "bare.csv", &["--encoding", "utf-16le"])?.json()?["text_hash"], text_hash("hi"));
    folder.write("cut.xlsx", &fs::read(sample("clean.xlsx"))?[..3000])?;
    classify(&folder, "cut.xlsx", &[])?.fails_saying(&["cut.xlsx", "not a readable xlsx", "CSV"]);
    for name in ["empty.csv", "empty.json", "empty.txt"] {
        assert_eq!(tickets(name, "")?, []);
    }
    Ok(())
}

fn several_sheets_get_a_message() -> Result<()> {
    let (folder, file) = (folder()?, sample("two-sheets.xlsx"));
    classify(&folder, &file, &[])?.fails_saying(&["several sheets", "--sheet", "\"Open\", \"Closed\""]);
    classify(&folder, &file, &["--sheet", "Shut"])?.fails_saying(&["\"Shut\"", "\"Open\", \"Closed\""]);
    assert_eq!(classify(&folder, &file, &["--sheet", "closed"])?.exits_with(0).rows()?.len(), 2);
    let said = classify(&folder, &sample("title-and-notes.xlsx"), &[])?.stderr;
    assert!(said.contains("sheet \"Tickets\" (not \"Read me\""), "{said}");
    Ok(())
}

fn seeded_tables_read_back_as_they_were_written() -> Result<()> {
    let (mut random, pieces) = (fastrand::Rng::with_seed(9), ["a", " ", ",", ";", "\t", "|", "\"", "\n", "é", "text"]);
    for _ in 0..300 {
        let mut text =
            |_| format!("<{}>", (0..random.usize(..12)).map(|_| pieces[random.usize(..10)]).collect::<String>());
        let texts: Vec<String> = (0..5).map(&mut text).collect();
        let style = [csv::QuoteStyle::Always, csv::QuoteStyle::Necessary][random.usize(..2)];
        let end = [csv::Terminator::CRLF, csv::Terminator::Any(b'\n')][random.usize(..2)];
        let mut writer = csv::WriterBuilder::new()
            .delimiter(b",;\t|"[random.usize(..4)])
            .quote_style(style)
            .terminator(end)
            .from_writer(vec![]);
        writer.write_record(["id", "text", "other"])?;
        texts.iter().try_for_each(|text| writer.write_record(["1", text, text]))?;
        let (written, mut line) = (String::from_utf8(writer.into_inner()?)?, 2);
        let read = tickets("t.csv", &written)?;
        assert_eq!(read.len(), texts.len(), "{written}");
        for (ticket, text) in read.iter().zip(&texts) {
            assert_eq!((ticket.text.as_ref(), ticket.line), (Ok(text), line), "{written}");
            line += 1 + 2 * text.matches('\n').count();
        }
    }
    Ok(())
}

fn a_task_can_keep_its_examples_in_an_export() -> Result<()> {
    let task =
        json!({"version": 1, "schema": "schema.json", "examples": sample("untidy-labels.csv"), "shorten_to": 64});
    let folder = folder()?;
    let task = Task::load(&folder.write("task.json", task.to_string())?.to_string_lossy())?;
    assert_eq!((task.examples.len(), task.shorten_to), (9, Some(64)));
    Ok(())
}

fn labels_from_a_table_are_scored_with_no_task() -> Result<()> {
    let folder = folder()?;
    folder.write("labels.csv", "ID,Queue,Urgent\n1,SALES ,TRUE\n2,Legal,FALSE\n3,x,y,z\n")?;
    let answer = |id| json!({"id": id, "raw": r#"{"queue":"sales","urgent":true}"#, "finish_reason": "stop"});
    folder.write_rows("results.jsonl", &[answer(1), answer(2)])?;
    let scored = run(&folder, &["evaluate", "results.jsonl", "--labels", "labels.csv", "--json"])?.exits_with(0);
    assert_eq!(column(scored.json()?["rows"].as_array().unwrap(), "exact"), json!([true, false]));
    assert!(scored.stderr.contains("left out line 4"), "{}", scored.stderr);
    Ok(())
}
