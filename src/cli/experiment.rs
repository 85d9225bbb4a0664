//! `trieage experiment`: every way to decode on the same tickets, as a table and a report.

use std::io::{Write, stdout};
use std::iter::once;
use std::path::PathBuf;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use trieage::eval::Share;
use trieage::eval::experiment::{Event, Experiment, Findings, Finished};
use trieage::records::printable;
use trieage::task::{BUILT_IN, Task};

use super::table::table;
use super::{Done, Shared, say};

#[derive(clap::Args)]
pub struct Args {
    /// A built-in task (tickets, tickets-fr or analysis), or a task file with test tickets [default: tickets]
    #[arg(long, value_name = "NAME|FILE")]
    task: Option<String>,

    /// The folder for the rows, the manifest and report.html [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Lets the run replace a finished one in --out
    #[arg(long, requires = "out")]
    overwrite: bool,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    if args.task.is_none() {
        say(format_args!("Using the built-in task `{BUILT_IN}`; name your own with --task."));
    }
    let task = Task::load(args.task.as_deref().unwrap_or(BUILT_IN))?;
    let experiment = Experiment::new(&task, args.out.as_deref(), args.overwrite)?;
    let (checkpoint, engine) = shared.load()?;
    let Finished { findings, report } = experiment.run(engine, &checkpoint, shared.device(), &progress())?;

    let printed = writeln!(stdout(), "{}\nReport: {}", summary(&findings), report.display());
    if let Some(case) = findings.negative_cases.iter().find(|case| !case.passed()) {
        let fault = if case.refusal.is_none() { "was not refused" } else { "was refused, but so was its control" };
        bail!("the negative case \"{}\" {fault}, so this run cannot be trusted; run `trieage doctor`", case.name);
    }
    printed?;
    Ok(Done::Fine)
}

/// One bar for the whole run, or with no terminal a line for each stage.
fn progress() -> impl Fn(Event) {
    let style = ProgressStyle::with_template("{elapsed:>3} {bar:30} {percent:>3}% {wide_msg}");
    let style = style.expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    move |event| match event {
        Event::Planned(answers) => bar.set_length(answers as u64),
        Event::Answered => bar.inc(1),
        Event::Stage(stage) if bar.is_hidden() => say(stage),
        Event::Stage(stage) => bar.set_message(stage),
        Event::Note(note) => bar.suspend(|| say(&note)),
    }
}

fn summary(findings: &Findings) -> String {
    let Findings { manifest, modes, notes, forks, negative_cases } = findings;
    let (task, model, device) = (&manifest.task, &manifest.model, &manifest.device);
    let title = format!("{task}: {} test tickets, {model} on {}", manifest.test_tickets, device.name);
    let header = once("").chain(modes.iter().map(|mode| mode.mode.as_str()));
    let rows = findings.table().into_iter().map(|measure| {
        once(if measure.is_field { format!("  {}", measure.name) } else { measure.name }).chain(measure.cells)
    });
    let mut text = format!("{}\n\n{}\n", printable(&title), table(header, rows, 1));

    let mut remarks = notes.clone();
    if !device.keeps_time {
        remarks.push("This device keeps no time, so there are counts and no times.".into());
    }
    if let changed @ Share { count, total: total @ 1.. } = (Share { count: forks.changed, total: forks.total }) {
        remarks.push(format!("The mask changed the model's first choice at {count} of {total} forks ({changed})."));
    }
    let passed = negative_cases.iter().filter(|case| case.passed()).count();
    remarks.push(format!("Negative cases: {passed} of {} refused.", negative_cases.len()));
    for remark in remarks {
        text += &format!("\n{}", printable(&remark));
    }
    text
}
