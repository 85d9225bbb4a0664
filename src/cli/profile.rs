//! `trieage profile`: what the mask costs, as tables, JSON and charts.

use std::fs::{self, File};
use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use trieage::eval::profile::{CHARTS, Options, Profile, Subject};
use trieage::model::{Checkpoint, Config, Recipe};

use super::profile_tables::tables;
use super::{Done, Shared, progress, say};

const JSON_FILE: &str = "profile.json";

#[derive(clap::Args)]
pub struct Args {
    /// Takes seeded random weights of this shape in place of --model, so nothing is downloaded
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Config::SHAPES))]
    shape: Option<String>,

    /// Quantises the weights of --shape as a GGUF file of this kind is [default: bf16]
    #[arg(long, value_name = "QUANT", requires = "shape", ignore_case = true)]
    quant: Option<Recipe>,

    /// Timed rounds of the step and of its head [default: 40 on the CPU, 500 on CUDA]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeats: Option<u32>,

    /// Prints JSON in place of the tables
    #[arg(long)]
    json: bool,

    /// Also writes profile.json and the charts, step.svg and sweep.svg, to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Lets --out replace those files
    #[arg(long, requires = "out")]
    overwrite: bool,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    if let Some(folder) = &args.out {
        prepare(folder, args.overwrite)?;
    }
    let device = shared.device().open()?;
    let subject = match &args.shape {
        Some(shape) => {
            say(format_args!("Using seeded random weights in the shape of {shape}; nothing is downloaded."));
            Subject::of_shape(shape, args.quant)?
        }
        None => Subject::of_checkpoint(Checkpoint::open(shared.model(), &progress::downloads())?)?,
    };
    let options = Options { repeats: args.repeats.map(|repeats| repeats as usize), context: shared.context() };
    let profile = Profile::measure(device, &subject, options, &stages())?;

    let json = serde_json::to_string_pretty(&profile)? + "\n";
    // Neither a closed pipe nor a full disk may cost the other copy.
    let printed = stdout().write_all(if args.json { json.clone() } else { tables(&profile) }.as_bytes());
    if let Some(folder) = &args.out {
        save(&folder.join(JSON_FILE), &json, args.overwrite)?;
        for (name, draw) in CHARTS {
            save(&folder.join(name), &draw(&profile)?, args.overwrite)?;
        }
    }
    printed?;
    Ok(Done::Fine)
}

/// Refuses, before the run, a folder that could not take its files.
fn prepare(folder: &Path, overwrite: bool) -> Result<()> {
    for path in CHARTS.iter().map(|(name, _)| name).chain([&JSON_FILE]).map(|name| folder.join(name)) {
        let is_free = overwrite || path.symlink_metadata().is_err();
        ensure!(is_free, "{} exists; give --out another folder, or add --overwrite", path.display());
    }
    let trial = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    trial.map(drop).with_context(|| format!("cannot write in {}; give --out another folder", folder.display()))
}

fn save(path: &Path, text: &str, overwrite: bool) -> Result<()> {
    let file = if overwrite { File::create(path) } else { File::create_new(path) };
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    say(format_args!("wrote {}", path.display()));
    Ok(())
}

/// A bar for each stage, or with no terminal a line.
fn stages() -> impl Fn(&'static str, usize, usize) {
    let bar = progress::stages();
    move |stage, done, total| {
        if done == 0 && !stderr().is_terminal() {
            say(stage);
        }
        bar(stage, done, total);
    }
}
