//! The library's side of `benches/run`. It loads a model and a task once and describes them in a line of JSON, then
//! answers each job on standard input with another, so that the harness can interleave it with a peer.

use std::io::stdin;
use std::time::Instant;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use half::bf16;
use peak_alloc::PeakAlloc;
use serde::Deserialize;
use serde_json::{Value, json};
use trieage::backend::cpu::{Cpu, Isa};
use trieage::backend::{Backend, Device, Extent, Fault, Launch, Pick, Tensor};
use trieage::constraint::{Trie, fields_of};
use trieage::engine::decode::{Answer, Decoder, Finish, Next};
use trieage::engine::{Engine, Mask, Pass, Request, Scheduler, Sequence, Step};
use trieage::model::Checkpoint;
use trieage::records::Ticket;
use trieage::task::fitted::Examples;
use trieage::task::{Classifier, Decode, Options, Task};

/// Counts bytes itself, because a process's resident size hides what fits in memory that loading has freed.
#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[derive(Parser)]
struct Setup {
    #[arg(long)]
    model: String,
    #[arg(long)]
    task: String,
    #[arg(long)]
    threads: usize,
    #[arg(long, default_value_t = Isa::best())]
    isa: Isa,
}

#[derive(Deserialize)]
#[serde(tag = "job", rename_all = "snake_case")]
enum Job {
    /// Keeps the first tokens of each text.
    Cut { texts: Vec<String>, tokens: usize },
    /// Measures the machine.
    Limits,
    /// Fits the task's examples, and uses that head from then on.
    Fit,
    /// Answers tickets, each in a call of its own or all in one.
    Classify { texts: Vec<String>, decode: String, alone: bool },
    /// Goes on from a prompt with no mask, and times each pass.
    Write { prompt: Vec<u32>, tokens: usize },
    /// Builds a schema's trie.
    Trie { schema: Value },
}

struct Driver {
    setup: Setup,
    checkpoint: Checkpoint,
    classifier: Classifier,
}

fn main() -> Result<()> {
    // A plain `cargo bench` starts this too, and has no jobs for it.
    let Ok(setup) = Setup::try_parse() else {
        eprintln!("This driver needs --model, --task and --threads; benches/run starts it.");
        return Ok(());
    };
    let checkpoint = Checkpoint::open(&setup.model, &|_| {})?;
    let engine = Engine::load(Device::Cpu(Cpu::new(setup.threads, setup.isa)?), &checkpoint, None)?;
    let classifier = Classifier::new(engine, &checkpoint, Task::load(&setup.task)?)?;
    let mut driver = Driver { setup, checkpoint, classifier };
    println!("{}", driver.describe()?);
    for line in stdin().lines() {
        let reply = driver.run(serde_json::from_str(&line?)?);
        println!("{}", reply.unwrap_or_else(|error| json!({ "error": format!("{error:#}") })));
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

impl Driver {
    fn describe(&self) -> Result<Value> {
        let (config, prepared) = (&self.checkpoint.config, &self.classifier.prepared);
        let attention_width = config.heads.query_width();
        let layer_outputs = 2 * attention_width + 2 * config.heads.key_value_width() + 3 * config.intermediate;
        let one_word = prepared.frame.rest("Hello")?;
        Ok(json!({
            "processor": self.classifier.engine.describe().name,
            "isa": self.setup.isa.to_string(),
            "modes": Decode::value_variants(),
            "schema": prepared.task.schema,
            "prompt": prepared.task.prompt,
            "prefix_tokens": prepared.frame.prefix().len(),
            "template_tokens": one_word.tokens.len() - one_word.text.len(),
            "layers": config.layers,
            "layer_weights": layer_outputs * config.hidden,
            "head_weights": config.vocabulary * config.hidden,
            "attention_width": attention_width,
        }))
    }

    fn run(&mut self, job: Job) -> Result<Value> {
        match job {
            Job::Cut { texts, tokens } => texts.iter().map(|text| self.cut(text, tokens)).collect(),
            Job::Limits => {
                let bandwidth = self.classifier.engine.runner().sweep_memory()?.context("this device has no sweep")?;
                Ok(json!({ "bytes_a_second": bandwidth, "flops": self.best_kernel_rate()? }))
            }
            Job::Fit => self.fit(),
            Job::Classify { texts, decode, alone } => self.classify(&texts, &decode, alone),
            Job::Write { prompt, tokens } => self.write(prompt, tokens),
            Job::Trie { schema } => self.trie(&schema),
        }
    }

    fn cut(&self, text: &str, tokens: usize) -> Result<Value> {
        let ids = self.checkpoint.tokenizer.encode(text)?;
        let kept = ids.get(..tokens).with_context(|| format!("a text has {} tokens, not {tokens}", ids.len()))?;
        Ok(String::from_utf8(self.checkpoint.tokenizer.decode(kept))?.into())
    }

    /// Operations a second in the fastest of many runs of one full pass's matrix product, on weights that stay cached.
    fn best_kernel_rate(&self) -> Result<f64> {
        const WIDTH: usize = 1024;
        const RUNS: usize = 200;
        let (cpu, engine) = (Cpu::new(self.setup.threads, self.setup.isa)?, &self.classifier.engine);
        let limits = engine.capacity().limits;
        let mut pass = Pass::new(limits);
        pass.add(&mut engine.begin(&Sequence::default(), Step::chain(vec![0; limits.rows]))?);

        let outputs = WIDTH * self.setup.threads;
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<bf16> = (0..outputs * WIDTH).map(|_| bf16::from_f32(random.f32() - 0.5)).collect();
        let weight = cpu.weight(&Tensor::from_bf16(outputs, WIDTH, &noise))?;
        let mut input = cpu.buffer(&limits, Extent::Rows, WIDTH)?;
        cpu.upload(&mut input, &noise[..limits.rows * WIDTH])?;
        let (mut sums, mut staged) = (cpu.buffer(&limits, Extent::Rows, outputs)?, cpu.staged(&limits)?);
        let mut least = f64::INFINITY;
        for _ in 0..RUNS {
            let mut product = |staged: &mut _| cpu.add_linear(&mut sums, &input, &weight, staged);
            least = least.min(timed(|| cpu.run(&mut staged, pass.batch(), Launch::Direct, &mut product))?.1);
        }
        Ok((2 * limits.rows * outputs * WIDTH) as f64 / least)
    }

    fn fit(&mut self) -> Result<Value> {
        let task = self.classifier.prepared.task.clone();
        let (fit, seconds) =
            timed(|| self.classifier.fit(&self.checkpoint, &Examples::new(&task, &task.examples)?, &|_, _, _| {}))?;
        let depth = fit.head.depth();
        self.classifier.use_head(&self.checkpoint, fit.head)?;
        Ok(json!({ "seconds": seconds, "depth": depth }))
    }

    fn classify(&mut self, texts: &[String], decode: &str, alone: bool) -> Result<Value> {
        let decode = Decode::from_str(decode, false).map_err(Error::msg)?;
        let options = Options { decode, retry: true, ..Options::default() };
        let tickets: Vec<_> = texts.iter().map(|text| Ticket::from_text(text)).collect();
        let calls = tickets.chunks(if alone { 1 } else { tickets.len().max(1) });
        let (results, seconds): (Vec<_>, _) =
            timed(|| calls.map(|tickets| self.classifier.classify_all(tickets, &options)).collect())?;

        let answers = results.iter().flatten().zip(texts).map(|(result, text)| {
            // What follows the last choice needs no rows.
            let chosen = result.answer.forks.last().map_or(0, |fork| fork.at);
            let rows = self.classifier.prepared.frame.rest(text)?.tokens.len() + chosen;
            Ok(json!({ "result": result.row, "rows": rows, "passes": result.answer.passes }))
        });
        Ok(json!({ "seconds": seconds, "answers": answers.collect::<Result<Value>>()? }))
    }

    fn write(&mut self, prompt: Vec<u32>, tokens: usize) -> Result<Value> {
        let engine = &mut self.classifier.engine;
        let rows = engine.capacity().limits.rows;
        ensure!(prompt.len() <= rows, "the prompt has {} tokens, but one pass holds {rows}", prompt.len());
        let decoder = Box::new(Exactly { tokens, any_token: engine.any_token() });
        let (mut scheduler, mut passes) = (Scheduler::new(engine, None), Vec::new());
        scheduler.submit((), Request { prefix: Sequence::default(), prompt, decoder });
        loop {
            passes.push(timed(|| scheduler.step())?.1);
            match scheduler.take_finished().pop() {
                Some(((), Answer { finish: Finish::Error(cause), .. })) => bail!(cause),
                Some(((), answer)) => return Ok(json!({ "passes": passes, "tokens": answer.tokens })),
                None => {}
            }
        }
    }

    fn trie(&self, schema: &Value) -> Result<Value> {
        let (fields, Checkpoint { tokenizer, config, .. }) = (fields_of(schema)?, &self.checkpoint);
        HEAP.reset_peak_usage();
        let before = HEAP.current_usage();
        let (trie, seconds) = timed(|| Trie::build(&fields, tokenizer, config.vocabulary))?;
        Ok(json!({ "seconds": seconds, "bytes": HEAP.peak_usage() - before, "answers": trie.answer_count() }))
    }
}

/// Free decoding that passes over end-of-sequence, so that every run has the same length.
struct Exactly {
    tokens: usize,
    any_token: Mask,
}

impl Decoder for Exactly {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        if self.tokens <= room { Ok(self.tokens) } else { Err(self.tokens) }
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _spare_rows: usize) -> Result<Next, Fault> {
        let mut step = Step::chain(picks.iter().map(|pick| pick.id).collect::<Result<Vec<_>, _>>()?);
        answer.tokens.extend(&step.chain);
        step.ask(self.any_token, false);
        Ok(if answer.tokens.len() < self.tokens { Next::Step(step) } else { Next::Done(Finish::Length) })
    }
}
