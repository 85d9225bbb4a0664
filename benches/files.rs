//! How fast each kind of file is read and written, with no model: `cargo bench --bench files`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use trieage::records::{Entry, IfExists, Job, Reading, ResultRow, ResultsFile, Tickets};
use trieage::task::Task;
use zip::write::SimpleFileOptions;

const ROWS: usize = 200_000;
const REPEATS: usize = 3;
const HEADER: [&str; 5] = ["Ticket ID", "Subject", "Description", "Status", "Requester"];

type Row = [String; 5];

fn main() -> Result<()> {
    let (folder, task) = (tempfile::tempdir()?, Task::load("tickets")?);
    let texts = task.examples.iter().flat_map(|ticket| &ticket.text).cycle();
    let row = |(text, id): (&String, usize)| {
        [
            format!("{id:07}"),
            format!("Order {id}"),
            format!("{text} ({id})"),
            "open".into(),
            format!("user{id}@example.com"),
        ]
    };
    let rows: Vec<Row> = texts.zip(0..ROWS).map(row).collect();
    let object = |row: &Row| {
        json!(HEADER.iter().zip(row).map(|(&key, cell)| (key.into(), json!(cell))).collect::<serde_json::Map<_, _>>())
    };
    let objects: Vec<String> = rows.iter().map(|row| object(row).to_string()).collect();
    let utf16 = |text: String| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, Vec<u8>); 5] = [
        ("tickets.csv", delimited(&rows, b',')?.into()),
        ("utf-16.tsv", utf16(delimited(&rows, b'\t')?)),
        ("tickets.jsonl", objects.join("\n").into()),
        ("array.json", format!("[{}]", objects.join(",")).into()),
        ("lines.txt", rows.iter().map(|row| row[2].replace('\n', " ") + "\n").collect::<String>().into()),
    ];
    for (name, bytes) in &files {
        fs::write(folder.path().join(name), bytes)?;
    }
    workbook(&folder.path().join("tickets.xlsx"), &rows)?;

    println!("{:22}{:>12}{:>8}", "", "rows/s", "MB/s");
    let open = |path: &Path| Tickets::open(path, &Reading::default());
    for name in files.iter().map(|(name, _)| *name).chain(["tickets.xlsx"]) {
        time("read", &folder.path().join(name), |path| {
            ensure!(
                open(path)?.flatten().filter(|entry| entry.ticket.text.is_ok()).count() == ROWS,
                "rows are missing"
            );
            Ok(())
        })?;
    }

    let input = folder.path().join("tickets.csv");
    let (entries, result) = (open(&input)?.collect::<Result<Vec<Entry>>>()?, fitted_result(&task)?);
    for name in ["answers.jsonl", "answers.csv"] {
        time("write", &folder.path().join(name), |path| {
            let mut file = ResultsFile::at(path.into(), &[], IfExists::Overwrite)?;
            let fields = task.fields.iter().map(|field| field.name.clone()).collect();
            file.begin(Job::default(), &mut open(&input)?, fields, |_, _| {})?;
            entries.iter().try_for_each(|entry| file.write(&entry.row, &result))?;
            file.finish()
        })?;
    }
    Ok(())
}

/// Prints the median of a few runs.
fn time(verb: &str, path: &Path, work: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let once = |_| {
        let started = Instant::now();
        work(path).map(|()| started.elapsed())
    };
    let mut times = (0..REPEATS).map(once).collect::<Result<Vec<_>>>()?;
    times.sort();
    let (seconds, name) = (times[REPEATS / 2].as_secs_f64(), path.file_name().unwrap_or_default().to_string_lossy());
    println!("{verb:6}{name:16}{:12.0}{:8.0}", ROWS as f64 / seconds, path.metadata()?.len() as f64 / 1e6 / seconds);
    Ok(())
}

/// With every value's probability, which is most of a line's bytes.
fn fitted_result(task: &Task) -> Result<ResultRow> {
    let output = json!(task.examples[0].label);
    let mut row = json!({"id": "0000001", "output": output, "raw": output.to_string(), "finish_reason": "stop", "action": "accept", "confidence": 6.0 / 7.0, "text_hash": "0123456789abcdef"});
    for field in &task.fields {
        row["probabilities"][&field.name] =
            field.values.iter().map(|value| json!({"value": value, "probability": 1.0 / 7.0})).collect();
    }
    Ok(serde_json::from_value(row)?)
}

fn delimited(rows: &[Row], delimiter: u8) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    writer.write_record(HEADER)?;
    rows.iter().try_for_each(|row| writer.write_record(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// The sample workbook with another sheet.
fn workbook(path: &Path, rows: &[Row]) -> Result<()> {
    const SHEET: &str = "xl/worksheets/sheet1.xml";
    let sample = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/exports/clean.xlsx"))?;
    let (mut sample, mut book) = (zip::ZipArchive::new(sample)?, zip::ZipWriter::new(File::create(path)?));
    let sheet = sample.index_for_name(SHEET);
    for part in (0..sample.len()).filter(|&part| Some(part) != sheet) {
        book.raw_copy_file(sample.by_index(part)?)?;
    }
    let cell = |text: &String| {
        format!(r#"<c t="inlineStr"><is><t>{}</t></is></c>"#, text.replace('&', "&amp;").replace('<', "&lt;"))
    };
    let row = |row: &Row| format!("<row>{}</row>", row.iter().map(cell).collect::<String>());
    let rows: String = [&HEADER.map(String::from)].into_iter().chain(rows).map(row).collect();
    book.start_file(SHEET, SimpleFileOptions::default())?;
    write!(book, "<worksheet><sheetData>{rows}</sheetData></worksheet>")?;
    Ok(book.finish().map(drop)?)
}
