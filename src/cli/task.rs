//! `trieage task`: writes a built-in task out, to edit.

use std::path::PathBuf;

use anyhow::Result;
use trieage::task::BuiltIn;

use super::{Done, say};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = BuiltIn::names())]
    name: String,

    /// A new folder, for the task file and its tickets
    folder: PathBuf,
}

pub fn run(Args { name, folder }: Args) -> Result<Done> {
    BuiltIn::named(&name).expect("the parser takes only their names").write_into(&folder)?;
    say(format_args!("Wrote the task and its tickets. Use it with --task {}", folder.join("task.json").display()));
    Ok(Done::Fine)
}
