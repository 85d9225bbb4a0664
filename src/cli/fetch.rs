//! `trieage fetch`: downloads a model ahead of its first use.

use std::io::Write;

use anyhow::Result;
use trieage::model::Checkpoint;

use super::{Done, Shared, progress};

pub fn run(shared: &Shared) -> Result<Done> {
    let Checkpoint { name, revision, folder, .. } = Checkpoint::open(shared.model(), &progress::downloads())?;
    let revision = revision.map(|commit| format!("@{commit}")).unwrap_or_default();
    eprintln!("{name}{revision} is ready, and needs no network");
    writeln!(std::io::stdout(), "{}", folder.display())?;
    Ok(Done::Fine)
}
