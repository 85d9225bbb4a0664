//! `trieage check`: says of each text whether the masks let it through to its end. It needs only a tokenizer.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use trieage::constraint::{Trie, fields_of};
use trieage::model::open_tokenizer;
use trieage::records::{read_json, read_strings};

use super::{Done, Shared, progress};

#[derive(clap::Args)]
pub struct Args {
    /// The JSON Schema of an answer
    #[arg(long, value_name = "FILE")]
    schema: PathBuf,

    /// One JSON string a line, such as "{\"urgent\":true}"
    #[arg(value_name = "FILE|-", default_value = "-")]
    texts: PathBuf,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let schema_name = || args.schema.display().to_string();
    let fields = fields_of(&read_json(&args.schema)?).with_context(schema_name)?;
    let texts = read_strings(&args.texts)?;
    let (config, tokenizer) = open_tokenizer(shared.model(), &progress::downloads())?;
    let trie = Trie::build(&fields, &tokenizer, config.vocabulary).with_context(schema_name)?;
    let (mut done, mut out) = (Done::Fine, std::io::stdout().lock());
    for text in texts {
        if trie.accepts(&text?, &tokenizer)? {
            writeln!(out, "accept")?;
        } else {
            writeln!(out, "reject")?;
            done = Done::WithFailures;
        }
    }
    Ok(done)
}
