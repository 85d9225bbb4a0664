//! The manual: its links lead somewhere, its commands parse, and its five-command tour runs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::json;

use crate::server::rig::Server;
use crate::support::binary::{Folder, Run};
use crate::support::devices::On;
use crate::support::models::{fixture, smollm2_135m};

tests![
    every_link_and_source_path_leads_somewhere,
    every_command_parses,
    five_commands_lead_from_an_export_to_a_server,
    a_built_in_task_can_be_written_out_and_used,
];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Result<Vec<(PathBuf, String)>> {
    let mut pages = Vec::new();
    for folder in ["", "docs", "data/tickets", "data/tickets-fr", "data/analysis", "tests/fixtures"] {
        for entry in fs::read_dir(Path::new(ROOT).join(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push((path.clone(), fs::read_to_string(path)?));
            }
        }
    }
    Ok(pages)
}

fn anchors(page: &Path) -> Result<Vec<String>> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    Ok(fs::read_to_string(page)?.lines().filter(|line| line.starts_with('#')).map(anchor).collect())
}

fn every_link_and_source_path_leads_somewhere() -> Result<()> {
    let link = Regex::new(r"\[[^\[\]\n]+\]\(([\w./-]*)(?:#([\w-]+))?\)")?;
    let source = Regex::new(r"`((?:src|kernels|tests|benches|scripts|examples|deploy)/[\w./-]+)[` ]")?;
    let (mut checked, mut broken) = (0, Vec::new());
    for (page, text) in pages()? {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_anchor =
                |anchor: regex::Match| anchors(&target).is_ok_and(|all| all.contains(&anchor.as_str().into()));
            if !target.exists() || !found.get(2).is_none_or(has_anchor) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            checked += 1;
        }
        let missing = source.captures_iter(&text).filter(|found| !Path::new(ROOT).join(&found[1]).exists());
        broken.extend(missing.map(|found| format!("{}: {}", page.display(), &found[1])));
    }
    assert!(checked > 50 && broken.is_empty(), "of {checked} links: {broken:#?}");
    Ok(())
}

/// The arguments of each line that runs the program, up to a comment or a redirection.
fn commands(text: &str) -> Result<Vec<Vec<String>>> {
    let line = Regex::new(r"(?m)^(?: {4}|\$ (?:.* \| )?)?(?:trieage|cargo run --release --) (.*)")?;
    let word = Regex::new(r#""([^"]*)"|'([^']*)'|(\S+)"#)?;
    let arguments = |line: &str| {
        let words = word.captures_iter(line).map(|found| found.extract::<1>().1[0].to_owned());
        words.take_while(|word| !["#", ">", "<", "|"].contains(&word.as_str())).collect()
    };
    let is_prose = |(index, _): &(usize, &str)| index % 2 == 0;
    let code = text
        .split("```")
        .enumerate()
        .flat_map(|part| part.1.lines().filter(move |line| !is_prose(&part) || line.starts_with("    ")));
    Ok(code.filter_map(|text| line.captures(text)).map(|found| arguments(&found[1])).collect())
}

fn every_command_parses() -> Result<()> {
    let (folder, mut checked) = (Folder::new()?, 0);
    for (page, text) in pages()? {
        for command in commands(&text)? {
            // Options are parsed in order, so --help stops after the others.
            let run = folder.run(command.iter().map(String::as_str).chain(["--help"]))?;
            assert_eq!(run.status, Some(0), "{}: {command:?}\n{}", page.display(), run.stderr);
            checked += 1;
        }
    }
    assert!(checked > 25, "only {checked} commands were found");
    Ok(())
}

fn five_commands_lead_from_an_export_to_a_server() -> Result<()> {
    let (folder, model) = (Folder::new()?, smollm2_135m()?);
    for name in ["labelled.csv", "held-out.csv"] {
        folder.write(name, fs::read(format!("{ROOT}/examples/help-desk/{name}"))?)?;
    }
    let tour = commands(&fs::read_to_string(format!("{ROOT}/docs/your-task.md"))?)?;
    let [fetch, fit, classify, evaluate, serve] = tour.as_array().context("five commands")?;
    let run = |command: &[String], more: &[&str]| {
        let mut command = folder.command(command);
        Run::of(command.args(["--device", "cpu"]).args(more).env("TRIEAGE_MODEL", model)).map(|run| run.exits_with(0))
    };
    for command in [fetch, fit, classify] {
        run(command, &[])?;
    }
    let scores = run(evaluate, &["--json"])?.json()?;
    // Guessing gets a third.
    assert!(scores["labelled"] == 12 && scores["exact"].as_f64() >= Some(0.75), "{scores}");

    let options: Vec<_> = serve[1..].iter().map(String::as_str).collect();
    let server = Server::start_on(On::best_cpu(), model, &options, |command| command.current_dir(folder.path("")))?;
    let row = server.ask("/v1/classify", &json!({"text": "I was charged twice this month."}))?;
    assert_eq!(row["output"], json!({"Queue": "Billing"}));
    Ok(())
}

fn a_built_in_task_can_be_written_out_and_used() -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    folder.run(["task", "tickets", "mine"])?.exits_with(0);
    let answer = |task| folder.run(["classify", "--text", "Hi", "--device", "cpu", "--model", &model, "--task", task]);
    assert_eq!(answer("mine/task.json")?.exits_with(0).rows()?, answer("tickets")?.exits_with(0).rows()?);

    folder.write("mine/task.json", "edited")?;
    folder.run(["task", "tickets", "mine"])?.fails_saying(&["mine", "new folder"]);
    assert_eq!(fs::read_to_string(folder.path("mine/task.json"))?, "edited");
    Ok(())
}
