//! Our side of `benches/masks.py`: reads its cases from standard input, and writes what it measured as JSON.

use std::io::stdin;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use serde::Deserialize;
use serde_json::{Value, json};
use trieage::backend::DeviceChoice;
use trieage::constraint::{Compiler, Source, Walker};
use trieage::engine::Engine;
use trieage::engine::decode::{Answer, Writing};
use trieage::model::{Checkpoint, Tokenizer, open_tokenizer};
use trieage::task::{Classifier, Decode, Options, Task, generate};

const COMPILES: usize = 9;
/// Of each case, for the model.
const MOST_TICKETS: usize = 10;

#[derive(Parser)]
struct Setup {
    /// The model whose vocabulary the masks are timed on
    #[arg(long)]
    vocabulary: String,
    /// The model whose choices are compared with and without the mask
    #[arg(long)]
    model: Option<String>,
    /// Added by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    /// A built-in task's, whose name the case has.
    schema: Option<Value>,
    regex: Option<String>,
    grammar: Option<String>,
    /// Each a ticket and an answer to it.
    samples: Vec<(String, String)>,
}

impl Case {
    fn source(&self) -> Source {
        let other = self.regex.clone().map(Source::Regex).or(self.grammar.clone().map(Source::Grammar));
        other.unwrap_or_else(|| Source::Schema(self.schema.clone().unwrap_or_default()))
    }

    fn time(&self, compiler: &Compiler, tokenizer: &Tokenizer) -> Result<Value> {
        let source = self.source();
        let compiles = (0..COMPILES).map(|_| Ok(timed(|| compiler.compile(&source))?.1)).collect::<Result<Vec<_>>>()?;
        let (compiled, mut answers) = (compiler.compile(&source)?, Vec::new());
        for (ticket, answer) in &self.samples {
            let (walker, start) = timed(|| Ok(Walker::new(&compiled, ticket, tokenizer)?))?;
            let walk = walker.follow(answer)?;
            ensure!(walk.is_complete, "{}: the masks do not let {answer} through", self.name);
            let masks = walk.choices.iter().map(|mask| json!([mask.at, mask.time.as_secs_f64(), mask.allowed]));
            answers.push(json!({"tokens": walk.tokens, "rest": start + walk.closing_time.as_secs_f64(), "masks": masks.collect::<Value>()}));
        }
        Ok(json!({"compiles": compiles, "answers": answers}))
    }

    /// The model's own answers to the first tickets.
    fn answers(&self, checkpoint: &Checkpoint) -> Result<Vec<Answer>> {
        let mut engine = Engine::load(DeviceChoice::default().open()?, checkpoint, None)?;
        let tickets = self.samples.iter().take(MOST_TICKETS).map(|(ticket, _)| ticket);
        if self.schema.is_some() {
            let mut classifier = Classifier::new(engine, checkpoint, Task::load(&self.name)?)?;
            let options = Options { decode: Decode::Greedy, unmasked_choices: true, ..Options::default() };
            return tickets.map(|ticket| Ok(classifier.classify(ticket, &options)?.answer)).collect();
        }
        let compiled =
            Compiler::new(checkpoint.tokenizer.clone(), checkpoint.config.vocabulary).compile(&self.source())?;
        let writing = Writing { max_tokens: Some(32), unmasked_choices: true, ..Writing::default() };
        tickets.map(|ticket| generate(&mut engine, checkpoint, ticket, Some(&compiled), writing, |_| Ok(()))).collect()
    }
}

/// With the seconds that it took.
fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let began = Instant::now();
    work().map(|result| (result, began.elapsed().as_secs_f64()))
}

fn main() -> Result<()> {
    let (setup, cases): (_, Vec<Case>) = (Setup::parse(), serde_json::from_reader(stdin())?);
    let (config, tokenizer) = open_tokenizer(&setup.vocabulary, &|_| {})?;
    let tokenizer = Arc::new(tokenizer);
    let compiler = Compiler::new(tokenizer.clone(), config.vocabulary);
    let began = Instant::now();
    compiler.index_vocabulary(&Source::Schema(true.into()));
    compiler.index_vocabulary(&Source::Regex(String::new()));
    let index = began.elapsed().as_secs_f64();
    let mut results = cases.iter().map(|case| case.time(&compiler, &tokenizer)).collect::<Result<Vec<_>>>()?;
    if let Some(model) = &setup.model {
        let checkpoint = Checkpoint::open(model, &|_| {})?;
        for (case, result) in cases.iter().zip(&mut results) {
            let answers = case.answers(&checkpoint)?;
            let changed: usize = answers.iter().map(Answer::changed_choices).sum();
            result["changed"] = json!([changed, answers.iter().map(|answer| answer.forks.len()).sum::<usize>()]);
        }
    }
    println!("{}", json!({"width": config.vocabulary, "index": index, "cases": results}));
    Ok(())
}
