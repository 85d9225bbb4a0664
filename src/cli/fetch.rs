//! `trieage fetch`: downloads a model ahead of its first use.

use std::io::Write;

use anyhow::Result;
use trieage::model::Checkpoint;

use super::{Done, Shared, progress, say};

pub fn run(shared: &Shared) -> Result<Done> {
    let checkpoint = Checkpoint::open(shared.model(), &progress::downloads())?;
    say(format_args!("{} is ready, and needs no network", checkpoint.pinned_name()));
    writeln!(std::io::stdout(), "{}", checkpoint.path.display())?;
    Ok(Done::Fine)
}
