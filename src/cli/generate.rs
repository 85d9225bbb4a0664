//! `trieage generate`: one reply, streamed as it is written.

use std::io::{IsTerminal, Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use trieage::constraint::fields_of;
use trieage::engine::decode::Finish;
use trieage::records::{printable, read_json};
use trieage::task::generate;

use super::{Done, Shared};

#[derive(clap::Args)]
pub struct Args {
    /// The user's message
    #[arg(long, allow_hyphen_values = true)]
    text: String,

    /// A JSON Schema that the reply must fit
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,

    /// Cuts the reply off after this many tokens [default: 512, or no limit with a schema]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let read_fields = |path: PathBuf| fields_of(&read_json(&path)?).with_context(|| path.display().to_string());
    let fields = args.schema.map(read_fields).transpose()?;
    let (checkpoint, mut engine) = shared.load()?;

    let max_tokens = args.max_tokens.map(usize::from);
    let answer = generate(&mut engine, &checkpoint, &args.text, fields.as_deref(), max_tokens, show)?;
    writeln!(stdout())?;
    match answer.finish {
        Finish::Stop => Ok(Done::Fine),
        Finish::Length => {
            eprintln!("The reply was cut off after {} tokens; raise --max-tokens for more.", answer.tokens.len());
            // Free text is of use as far as it goes, but half an object is not.
            Ok(if fields.is_some() { Done::WithFailures } else { Done::Fine })
        }
        Finish::Error(cause) => bail!(cause),
    }
}

/// A terminal gets the reply's line breaks and tabs, and no other control character.
fn show(text: &str) -> Result<()> {
    let mut out = stdout().lock();
    for piece in text.split_inclusive(['\n', '\t']) {
        let (body, separator) = piece.split_at(piece.trim_end_matches(['\n', '\t']).len());
        write!(out, "{}{separator}", if out.is_terminal() { printable(body) } else { body.into() })?;
    }
    Ok(out.flush()?)
}
