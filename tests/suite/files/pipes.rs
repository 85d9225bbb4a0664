//! `classify` between two other programs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use trieage::records::text_hash;

use super::{SCHEMA, folder, process};
use crate::support::binary::Folder;

tests![each_answer_comes_before_the_next_ticket_is_sent, a_closed_pipe_ends_quietly];

fn start(folder: &Folder, file: &str) -> Result<Child> {
    let mut command = process(folder, &["classify", file]);
    Ok(command.args(SCHEMA).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn each_answer_comes_before_the_next_ticket_is_sent() -> Result<()> {
    let forms = [
        ("", "{\"text\": \"@\"}\n", ""),
        ("", "@\n", ""),
        ("id;text\r\n", "1;\"@\"\r\n", ""),
        ("[", "{\"text\": \"@\"},", "]"),
    ];
    let folder = folder()?;
    for (opening, row, closing) in forms {
        let mut child = start(&folder, "-")?;
        let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let (sender, answers) = channel();
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line)));
        input.write_all(opening.as_bytes())?;
        for text in ["a bill", "a parcel", "a crash"] {
            input.write_all(row.replace('@', text).as_bytes())?;
            let answer =
                answers.recv_timeout(Duration::from_secs(60)).with_context(|| format!("no answer to {row}"))??;
            assert_eq!(serde_json::from_str::<Value>(&answer)?["text_hash"], text_hash(text));
        }
        input.write_all(closing.as_bytes())?;
        drop(input);
        assert!(child.wait()?.success());
    }
    Ok(())
}

fn a_closed_pipe_ends_quietly() -> Result<()> {
    let folder = folder()?;
    folder.write("t.txt", "a bill\n".repeat(100_000))?;
    let mut child = start(&folder, "t.txt")?;
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new())?;
    let ended = child.wait_with_output()?;
    assert_eq!((ended.status.code(), String::from_utf8(ended.stderr)?.as_str()), (Some(0), ""));
    Ok(())
}
