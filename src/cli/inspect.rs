//! `trieage inspect`: draws a task's trie.

use std::io::Write;

use anyhow::Result;
use trieage::constraint::Trie;
use trieage::model::open_tokenizer;

use super::task_args::TaskArgs;
use super::{Done, Shared, progress, trie_drawing};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let task = args.task.or_built_in()?;
    let (config, tokenizer) = open_tokenizer(shared.model(), &progress::downloads())?;
    let trie = Trie::build(&task.fields, &tokenizer, config.vocabulary)?;
    write!(std::io::stdout(), "{}", trie_drawing::draw(&trie, &tokenizer))?;
    Ok(Done::Fine)
}
