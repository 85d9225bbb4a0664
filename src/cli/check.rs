//! `trieage check`: says of each text whether the masks let it through to its end. It needs only a tokenizer.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use trieage::constraint::{Compiled, Compiler, StartError, Walker};
use trieage::model::open_tokenizer;
use trieage::records::read_strings;

use super::constraint_args::ConstraintArgs;
use super::{Done, Shared, progress, wrong_usage};

#[derive(clap::Args)]
pub struct Args {
    /// One JSON string a line, such as "{\"urgent\":true}"
    #[arg(value_name = "FILE|-", default_value = "-")]
    texts: PathBuf,

    /// The ticket that the schema's `x-from-ticket` fields must come from
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,

    #[command(flatten)]
    constraint: ConstraintArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let Some(source) = args.constraint.source()? else { wrong_usage("add --schema FILE, --regex R or --grammar FILE") };
    let texts = read_strings(&args.texts)?;
    let (config, tokenizer) = open_tokenizer(shared.model(), &progress::downloads())?;
    let tokenizer = Arc::new(tokenizer);
    let compiler = Compiler::new(tokenizer.clone(), config.vocabulary);
    let compiled = compiler.compile(&source).with_context(|| args.constraint.name())?;
    if args.text.is_none() && matches!(&compiled, Compiled::Grammar(grammar) if grammar.is_grounded()) {
        wrong_usage("the schema has `x-from-ticket` fields; give their ticket with --text");
    }
    let (mut done, mut out) = (Done::Fine, std::io::stdout().lock());
    for text in texts {
        let text = text?;
        let is_accepted = match Walker::new(&compiled, args.text.as_deref().unwrap_or_default(), &tokenizer) {
            Err(StartError::Ungrounded(_)) => false,
            walker => walker?.follow(&text)?.is_complete,
        };
        writeln!(out, "{}", if is_accepted { "accept" } else { "reject" })?;
        if !is_accepted {
            done = Done::WithFailures;
        }
    }
    Ok(done)
}
