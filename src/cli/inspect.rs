//! `trieage inspect`: draws a task's trie, or traces one ticket through it.

use std::collections::HashMap;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use trieage::constraint::{Compiled, Trie};
use trieage::engine::Engine;
use trieage::engine::decode::Answer;
use trieage::model::{Tokenizer, open_tokenizer};
use trieage::records::printable;
use trieage::task::{Classifier, Decode, Options};

use super::table::percent;
use super::task_args::TaskArgs;
use super::trie_drawing::{draw, token_label};
use super::{Done, Shared, progress};

/// Of a wider fork, the most probable tokens are shown.
const SHOWN_AT_A_FORK: usize = 10;
const MAX_DUMP_BYTES: usize = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// Traces this ticket through the trie, fork by fork
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,

    /// Writes the traced prompt and answer to a new file: `token_ids`, and the `logits` after each
    #[arg(long, value_name = "FILE.safetensors", requires = "text")]
    dump: Option<PathBuf>,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let task = args.task.or_built_in()?;
    let Some(text) = args.text else {
        ensure!(task.is_finite, "only a finite schema has a trie to draw; trace a ticket with --text");
        let (config, tokenizer) = open_tokenizer(shared.model(), &progress::downloads())?;
        write!(stdout(), "{}", draw(&Trie::build(&task.fields, &tokenizer, config.vocabulary)?, &tokenizer))?;
        return Ok(Done::Fine);
    };
    if let Some(path) = &args.dump {
        ensure!(!path.exists(), "{} exists; name another file for --dump, or remove it", path.display());
    }

    let (checkpoint, engine) = shared.load()?;
    let (probabilities, mut classifier) = (task.is_finite, Classifier::new(engine, &checkpoint, task)?);
    let options = Options { decode: Decode::Greedy, probabilities, unmasked_choices: true, ..Options::default() };
    let result = classifier.classify(&text, &options)?;
    if let Some(cause) = result.answer.finish.failure() {
        bail!("{cause}");
    }
    let Classifier { engine, prepared, .. } = &mut classifier;
    let (shared_tokens, own_tokens) = (prepared.frame.prefix(), prepared.frame.rest(&text)?.tokens);
    if let Some(path) = &args.dump {
        dump(path, engine, &[shared_tokens, &own_tokens].concat(), &result.answer.tokens)?;
    }

    let mut out = stdout().lock();
    if let Compiled::Trie(trie) = &prepared.compiled {
        writeln!(out, "{}", draw(trie, &prepared.tokenizer))?;
    }
    writeln!(out, "prompt: {} tokens computed once, then {} for this ticket", shared_tokens.len(), own_tokens.len())?;
    trace(&mut out, &result.answer, &prepared.tokenizer)?;
    Ok(Done::Fine)
}

fn trace(out: &mut impl Write, answer: &Answer, tokenizer: &Tokenizer) -> Result<()> {
    let text = |tokens: &[u32]| printable(&String::from_utf8_lossy(&tokenizer.decode(tokens))).into_owned();
    for (number, fork) in (1..).zip(&answer.forks) {
        writeln!(out, "\nfork {number}, after {}", text(&answer.tokens[..fork.at]))?;
        let mut allowed = fork.allowed.clone();
        allowed.sort_by(|a, b| b.1.total_cmp(&a.1));
        for &(token, probability) in allowed.iter().take(SHOWN_AT_A_FORK) {
            let mark = if token == answer.tokens[fork.at] { '>' } else { ' ' };
            writeln!(out, "  {mark} {:>6}  {}", percent(probability), token_label(token, tokenizer))?;
        }
        if allowed.len() > SHOWN_AT_A_FORK {
            writeln!(out, "    and {} less probable tokens", allowed.len() - SHOWN_AT_A_FORK)?;
        }
        if let Some(wanted) = fork.unmasked {
            let effect = if wanted == answer.tokens[fork.at] { "the same" } else { "which the mask forbids" };
            writeln!(out, "  the free model wanted {}, {effect}", token_label(wanted, tokenizer))?;
        }
    }
    let (tokens, forks, passes) = (answer.tokens.len(), answer.forks.len(), answer.passes);
    let unit = if passes == 1 { "pass" } else { "passes" };
    writeln!(out, "\nanswer: {}", text(&answer.tokens))?;
    Ok(writeln!(out, "{tokens} tokens, {forks} chosen and {} forced, in {passes} {unit}", tokens - forks)?)
}

fn dump(path: &Path, engine: &mut Engine, prompt: &[u32], answer: &[u32]) -> Result<()> {
    let (tokens, vocabulary) = ([prompt, answer].concat(), engine.capacity().limits.vocabulary);
    ensure!(
        tokens.len() * vocabulary * size_of::<f32>() <= MAX_DUMP_BYTES,
        "the logits of {} tokens would take over {} GiB; dump a shorter ticket or prompt",
        tokens.len(),
        MAX_DUMP_BYTES >> 30
    );
    let logits = engine.logits(&tokens)?.concat();
    let ids: Vec<i64> = tokens.iter().copied().map(i64::from).collect();
    let tensors = [
        ("token_ids", TensorView::new(Dtype::I64, vec![ids.len()], bytemuck::cast_slice(&ids))?),
        ("logits", TensorView::new(Dtype::F32, vec![ids.len(), vocabulary], bytemuck::cast_slice(&logits))?),
    ];
    let metadata = HashMap::from([("prompt_tokens".into(), prompt.len().to_string())]);
    safetensors::serialize_to_file(tensors, Some(metadata), path)
        .with_context(|| format!("cannot write {}", path.display()))
}
