//! What a general constraint costs beside free decoding: `cargo bench --bench constrained -- --model NAME`.
//!
//! The ways take turns, so that the machine's load falls on all alike. `docs/engine.md` has the figures.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use serde_json::json;
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::constraint::{Compiled, Compiler, Source};
use trieage::engine::decode::{ForcedTokens, Writing};
use trieage::engine::{Engine, Request, Scheduler, Sequence};
use trieage::model::Checkpoint;
use trieage::task::{Classifier, Decode, Options, Task, Writer};

/// Asks for far more text than is timed, so that a free answer does not stop first.
const MESSAGE: &str = "Write a long reply to a customer whose parcel is late, as a JSON object with the key \"reply\".";

/// Tokens in each turn.
const TOKENS: usize = 12;

#[derive(Parser)]
struct Setup {
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-360M-Instruct")]
    model: String,
    #[arg(long, value_enum, default_value_t)]
    device: DeviceKind,
    /// Turns of each way, for the time a token
    #[arg(long, default_value_t = 40)]
    rounds: usize,
    /// Test tickets of `tickets-fr`, for the time a ticket
    #[arg(long, default_value_t = 100)]
    tickets: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let setup = Setup::parse();
    let checkpoint = Checkpoint::open(&setup.model, &|_| {})?;
    let device = DeviceChoice { kind: setup.device, ..DeviceChoice::default() }.open()?;
    let mut engine = Engine::load(device, &checkpoint, None)?;
    ensure!(engine.describe().keeps_time, "this device keeps no time; pass --device cpu");
    println!("{} on {}", checkpoint.name, engine.describe().name);
    let task = Task::load("tickets-fr")?;
    if setup.rounds > 0 {
        time_tokens(&mut engine, &checkpoint, &task, setup.rounds)?;
    }
    if setup.tickets > 0 {
        time_tickets(Classifier::new(engine, &checkpoint, task)?, setup.tickets)?;
    }
    Ok(())
}

/// Every step computes one token and picks one, and its time includes all that the host does for it.
fn time_tokens(engine: &mut Engine, checkpoint: &Checkpoint, task: &Task, rounds: usize) -> Result<()> {
    let Checkpoint { config, tokenizer, chat, .. } = checkpoint;
    let compile = |schema| Compiler::new(tokenizer.clone(), config.vocabulary).compile(&Source::Schema(schema));
    let text = json!({"type": "object", "properties": {"reply": {"type": "string"}}, "required": ["reply"]});
    let ways: [(&str, Option<Compiled>); 3] = [
        ("free", None),
        ("free text in a JSON string: dense masks", Some(compile(text)?)),
        ("the schema of tickets-fr: sparse masks", Some(compile(task.schema.clone())?)),
    ];
    let writing = Writing { max_tokens: Some(2 * TOKENS), ..Writing::default() };
    let writer = |(_, constraint): &(_, Option<Compiled>)| {
        Writer::new(engine, tokenizer, constraint.as_ref(), ForcedTokens::TakeSteps, writing)
    };
    let writers = ways.iter().map(writer).collect::<Result<Vec<_>>>()?;
    let frame = chat.frame(tokenizer, None)?;
    let prompt = [frame.prefix(), &frame.rest(MESSAGE)?.tokens].concat();
    let prefix = engine.prefill(&prompt[..prompt.len() - 1])?;

    let mut medians = vec![Vec::new(); ways.len()];
    for round in 0..rounds {
        for way in (0..ways.len()).map(|turn| (round + turn) % ways.len()) {
            medians[way].push(median(time_steps(engine, &prefix, prompt[prompt.len() - 1], &writers[way])?));
        }
    }
    println!("\n| A token | ms | Against free |\n|---|---|---|");
    for ((name, _), own) in ways.iter().zip(&medians) {
        let ratio = median(own.iter().zip(&medians[0]).map(|(own, free)| own / free).collect());
        println!("| {name} | {:.2} | {:+.1}% |", median(own.clone()), 100.0 * (ratio - 1.0));
    }
    Ok(())
}

/// The milliseconds of up to [`TOKENS`] steps. The first few are left out: they open the object, before any string.
fn time_steps(engine: &mut Engine, prefix: &Sequence, last: u32, writer: &Writer) -> Result<Vec<f64>> {
    const OPENING: usize = 4;
    let mut scheduler = Scheduler::new(engine, None);
    scheduler.submit((), Request { prefix: prefix.clone(), prompt: vec![last], decoder: writer.decoder("", &[]) });
    let mut times = Vec::new();
    while times.len() < OPENING + TOKENS && scheduler.take_finished().is_empty() {
        let start = Instant::now();
        scheduler.step()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    ensure!(times.len() > OPENING, "the model stopped after {} tokens; try another", times.len());
    Ok(times.split_off(OPENING))
}

/// Each ticket has the device to itself.
fn time_tickets(mut classifier: Classifier, count: usize) -> Result<()> {
    let ways = [Decode::Free, Decode::Stepwise, Decode::Greedy];
    let tickets: Vec<_> = classifier.prepared.task.tests.iter().take(count).cloned().collect();
    let mut results = ways.map(|_| Vec::new());
    for (index, ticket) in tickets.chunks(1).enumerate() {
        for way in (0..ways.len()).map(|turn| (index + turn) % ways.len()) {
            results[way].extend(classifier.classify_all(ticket, &Options { decode: ways[way], ..Options::default() })?);
        }
    }
    println!("\n| A ticket, median of {} | ms | Against free | Tokens | Passes | Valid |", tickets.len());
    println!("|---|---|---|---|---|---|");
    let free_ms = median(results[0].iter().map(|result| result.duration_ms).collect());
    for (way, results) in ways.iter().zip(&results) {
        let ms = median(results.iter().map(|result| result.duration_ms).collect());
        let tokens = median(results.iter().map(|result| result.answer.tokens.len() as f64).collect());
        let passes = median(results.iter().map(|result| result.answer.passes as f64).collect());
        let (valid, change) = (results.iter().filter(|result| result.row.output.is_some()).count(), ms / free_ms - 1.0);
        println!("| {way:?} | {ms:.0} | {:+.0}% | {tokens} | {passes} | {valid} |", 100.0 * change);
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
