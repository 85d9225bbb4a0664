//! `trieage inspect`: shows a constraint's masks and measures them, or traces one ticket through them.

use std::collections::HashMap;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use trieage::constraint::{Compiled, Compiler, Outline, Source, StartError, Walker};
use trieage::engine::Engine;
use trieage::engine::decode::{Answer, Writing};
use trieage::model::{Tokenizer, open_tokenizer};
use trieage::records::printable;
use trieage::task::{Classifier, Decode, Options, generate};

use super::constraint_args::ConstraintArgs;
use super::table::percent;
use super::task_args::TaskArgs;
use super::trie_drawing::{draw, token_label};
use super::walk_drawing::{draw_walk, measurements};
use super::{Done, Shared, progress};

/// Of a wider fork, the most probable tokens are shown.
const SHOWN_AT_A_FORK: usize = 10;
const RANDOM_WALKS: u64 = 8;
const MAX_DUMP_BYTES: usize = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// Traces the model's answer to this ticket, fork by fork
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,

    /// Walks this answer through the masks, with no model; --text then only grounds it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    answer: Option<String>,

    /// Writes the traced prompt and answer to a new file: `token_ids`, and the `logits` after each
    #[arg(long, value_name = "FILE.safetensors", requires = "text", conflicts_with_all = ["answer", "regex", "grammar"])]
    dump: Option<PathBuf>,

    /// A regular expression, in place of a task
    #[arg(long, value_name = "R", allow_hyphen_values = true, conflicts_with_all = ["task", "schema", "grammar"])]
    regex: Option<String>,

    /// A grammar in Lark or GBNF, in place of a task
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "schema"])]
    grammar: Option<PathBuf>,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let given = ConstraintArgs { schema: None, regex: args.regex, grammar: args.grammar }.source()?;
    let task = given.is_none().then(|| args.task.or_built_in()).transpose()?;
    let source = given.or(task.as_ref().map(|task| Source::Schema(task.schema.clone()))).context("no constraint")?;
    let mut out = stdout().lock();
    let Some(ticket) = args.text.as_deref().filter(|_| args.answer.is_none()) else {
        let (config, tokenizer) = open_tokenizer(shared.model(), &progress::downloads())?;
        let subject = Subject::compile(&source, Arc::new(tokenizer), config.vocabulary)?;
        return subject.show(&mut out, args.text.as_deref().unwrap_or_default(), args.answer.as_deref());
    };
    if let Some(path) = &args.dump {
        ensure!(!path.exists(), "{} exists; name another file for --dump, or remove it", path.display());
    }

    let (checkpoint, mut engine) = shared.load()?;
    let subject = Subject::compile(&source, checkpoint.tokenizer.clone(), checkpoint.config.vocabulary)?;
    let answer = match task {
        Some(task) => classify(&mut out, Classifier::new(engine, &checkpoint, task)?, ticket, args.dump.as_deref())?,
        None => {
            let writing = Writing { unmasked_choices: true, logprobs: Some(SHOWN_AT_A_FORK), ..Writing::default() };
            generate(&mut engine, &checkpoint, ticket, Some(&subject.compiled), writing, |_| Ok(()))?
        }
    };
    if let Some(cause) = answer.finish.failure() {
        bail!("{cause}");
    }
    trace(&mut out, &answer, &subject.tokenizer)?;
    let walk = Walker::new(&subject.compiled, ticket, &subject.tokenizer)?
        .walk(|_, so_far| answer.tokens.get(so_far.len()).copied())?;
    write!(out, "\n{}", measurements(&subject.compiled, subject.compile_time, &[walk]))?;
    let (changed, choices) = (answer.changed_choices(), answer.forks.len());
    let share = percent(changed as f64 / choices.max(1) as f64);
    writeln!(out, "changed:     the mask overruled the model at {changed} of {choices} choices ({share})")?;
    Ok(Done::Fine)
}

struct Subject {
    compiled: Compiled,
    compile_time: Duration,
    tokenizer: Arc<Tokenizer>,
}

impl Subject {
    fn compile(source: &Source, tokenizer: Arc<Tokenizer>, mask_width: usize) -> Result<Self> {
        let compiler = Compiler::new(tokenizer.clone(), mask_width);
        // That is done once for a model, and so is no part of one constraint's time.
        if !matches!(source, Source::Schema(schema) if Outline::of(schema)?.is_finite) {
            compiler.index_vocabulary(source);
        }
        let began = Instant::now();
        let compiled = compiler.compile(source)?;
        Ok(Self { compiled, compile_time: began.elapsed(), tokenizer })
    }

    /// Draws the answer's walk; with no answer, the trie or a random walk.
    fn show(&self, out: &mut impl Write, ticket: &str, answer: Option<&str>) -> Result<Done> {
        let Self { compiled, tokenizer, .. } = self;
        let walker = || Walker::new(compiled, ticket, tokenizer);
        let walks = match (answer, walker()) {
            (_, Err(StartError::Ungrounded(cause))) => {
                writeln!(out, "There is no walk to show: {cause}. Give a ticket with --text.\n")?;
                Vec::new()
            }
            (Some(answer), walker) => vec![walker?.follow(answer)?],
            (None, _) => (0..RANDOM_WALKS).map(|seed| walker()?.wander(seed)).collect::<Result<_>>()?,
        };
        match (compiled, answer, walks.first()) {
            (Compiled::Trie(trie), None, _) => write!(out, "{}", draw(trie, tokenizer))?,
            (_, _, Some(walk)) => {
                let title = if answer.is_some() { "The answer" } else { "A random answer" };
                writeln!(
                    out,
                    "{title}, each token as `text` id. Forced tokens take no step.\n\n{}\n",
                    draw_walk(walk, tokenizer)
                )?;
            }
            _ => {}
        }
        write!(out, "{}", measurements(compiled, self.compile_time, &walks))?;
        if answer.is_some() && !walks.first().is_some_and(|walk| walk.is_complete) {
            writeln!(out, "\nThe masks do not let this answer through to its end.")?;
            return Ok(Done::WithFailures);
        }
        Ok(Done::Fine)
    }
}

/// Answers a task's ticket, and draws its trie if it has one.
fn classify(out: &mut impl Write, mut classifier: Classifier, ticket: &str, dump_to: Option<&Path>) -> Result<Answer> {
    let probabilities = classifier.prepared.task.is_finite;
    let options = Options { decode: Decode::Greedy, probabilities, unmasked_choices: true, ..Options::default() };
    let answer = classifier.classify(ticket, &options)?.answer;
    if answer.finish.failure().is_some() {
        return Ok(answer);
    }
    let Classifier { engine, prepared, .. } = &mut classifier;
    let (shared_tokens, own_tokens) = (prepared.frame.prefix(), prepared.frame.rest(ticket)?.tokens);
    if let Some(path) = dump_to {
        dump(path, engine, &[shared_tokens, &own_tokens].concat(), &answer.tokens)?;
    }
    if let Compiled::Trie(trie) = &prepared.compiled {
        writeln!(out, "{}", draw(trie, &prepared.tokenizer))?;
    }
    writeln!(out, "prompt: {} tokens computed once, then {} for this ticket", shared_tokens.len(), own_tokens.len())?;
    Ok(answer)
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
