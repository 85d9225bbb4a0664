//! `trieage generate`: one reply, streamed as it is written.

use std::io::{IsTerminal, Write, stdout};
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};
use trieage::constraint::Compiler;
use trieage::engine::decode::{Finish, Sampling, Writing};
use trieage::records::printable;
use trieage::task::generate;

use super::constraint_args::ConstraintArgs;
use super::{Done, Shared, say, wrong_usage};

#[derive(clap::Args)]
pub struct Args {
    /// The user's message
    #[arg(long, allow_hyphen_values = true)]
    text: String,

    /// Cuts the reply off after this many tokens [default: 512, or no limit with a finite schema]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,

    #[command(flatten)]
    constraint: ConstraintArgs,

    #[command(flatten)]
    sampling: SamplingArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingArgs {
    /// 0 takes the best token; higher is more varied [default: 0, or 1 with another sampling option]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,

    /// Draws among the K likeliest tokens [default: all]
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,

    /// Draws among the fewest tokens that hold this share of the probability [default: 1]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,

    /// The same seed gives the same text [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl SamplingArgs {
    fn sampling(&self) -> Sampling {
        let &Self { temperature, top_k, top_p, seed } = self;
        let wants_to_sample = top_k.is_some() || top_p.is_some() || seed.is_some();
        let sampling = Sampling {
            temperature: temperature.unwrap_or(if wants_to_sample { 1.0 } else { 0.0 }),
            top_k: top_k.unwrap_or(0),
            top_p: top_p.unwrap_or(1.0),
            seed: seed.unwrap_or_else(|| fastrand::u32(..).into()),
        };
        sampling.check().unwrap_or_else(|error| wrong_usage(error));
        if seed.is_none() && sampling.temperature > 0.0 {
            say(format_args!("Sampling with --seed {}.", sampling.seed));
        }
        sampling
    }
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let (sampling, max_tokens) = (args.sampling.sampling(), args.max_tokens.map(usize::from));
    let source = args.constraint.source()?;
    let (checkpoint, mut engine) = shared.load()?;
    let compiler = Compiler::new(checkpoint.tokenizer.clone(), checkpoint.config.vocabulary);
    let constraint =
        source.map(|source| compiler.compile(&source)).transpose().with_context(|| args.constraint.name())?;

    let writing = Writing { max_tokens, sampling, ..Writing::default() };
    let answer = generate(&mut engine, &checkpoint, &args.text, constraint.as_ref(), writing, show)?;
    if !answer.tokens.is_empty() || answer.finish.failure().is_none() {
        writeln!(stdout())?;
    }
    match answer.finish {
        Finish::Stop => Ok(Done::Fine),
        Finish::Length => {
            say(format_args!(
                "The reply was cut off after {} tokens; raise --max-tokens for more.",
                answer.tokens.len()
            ));
            // Free text is of use as far as it goes, but half an object is not.
            Ok(if constraint.is_some() { Done::WithFailures } else { Done::Fine })
        }
        Finish::Ungrounded(cause) | Finish::TooComplex(cause) | Finish::Error(cause) => bail!(cause),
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
