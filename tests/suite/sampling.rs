//! Sampling and log-probabilities through the engine and `generate`, and the life of a trie's masks.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::constraint::{Field, Trie};
use trieage::engine::decode::{Answer, Constraint, ForcedTokens, Guide, Sampling, Writing};
use trieage::engine::{Engine, Request, Scheduler, Sequence};
use trieage::model::Checkpoint;

use crate::support::devices::{On, cpu_and_cuda};
use crate::support::models::fixture;
use crate::support::scripted::{self, token};

tests![
    sampled_answers_do_not_depend_on_the_batch,
    settings_out_of_range_are_wrong_usage;
    on_devices![cpu_and_cuda();
        the_same_seed_gives_the_same_text,
        tokens_are_drawn_as_often_as_they_are_likely_under_the_mask,
        the_masks_of_dropped_constraints_are_freed,
    ],
];

struct Rig {
    checkpoint: Checkpoint,
    engine: Engine,
}

impl Rig {
    fn new(on: On, model: &str) -> Result<Self> {
        let kind = if on == On::Cuda { DeviceKind::Cuda } else { DeviceKind::Cpu };
        let checkpoint = Checkpoint::open(model, &|_| {})?;
        // Threads leave rows to spare, with which a lone request looks ahead.
        let device = DeviceChoice { kind, threads: Some(4), isa: None }.open()?;
        Ok(Self { engine: Engine::load(device, &checkpoint, None)?, checkpoint })
    }

    fn trie(&mut self, numbers: impl IntoIterator<Item = u32>) -> Result<Arc<Constraint>> {
        let field =
            Field { name: "k".into(), description: None, values: numbers.into_iter().map(|n| json!(n)).collect() };
        let trie = Trie::build(&[field], &self.checkpoint.tokenizer, self.checkpoint.config.vocabulary)?;
        self.engine.constraint(Arc::new(trie), ForcedTokens::TakeNoStep)
    }

    /// An answer for each guide, whose place is its seed.
    fn answers(&mut self, guides: &[Guide], writing: Writing, batch: Option<usize>) -> Result<Vec<Answer>> {
        let (any_token, mut answers) = (self.engine.any_token(), Vec::new());
        let mut scheduler = Scheduler::new(&mut self.engine, batch);
        for (seed, guide) in (0..).zip(guides) {
            let writing = Writing { sampling: Sampling { seed, ..writing.sampling }, ..writing };
            let decoder = guide.clone().decoder(any_token, &self.checkpoint.tokenizer, writing);
            scheduler.submit(seed, Request { prefix: Sequence::default(), prompt: vec![token("a")?], decoder });
        }
        while !scheduler.is_idle() {
            scheduler.step()?;
            answers.extend(scheduler.take_finished());
        }
        answers.sort_by_key(|(seed, _)| *seed);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }
}

fn warm(logprobs: usize) -> Writing {
    let sampling = Sampling { temperature: 1.0, ..Sampling::default() };
    Writing { sampling, logprobs: Some(logprobs), ..Writing::default() }
}

fn the_same_seed_gives_the_same_text(on: On) -> Result<()> {
    let model = scripted::model(&[(token("x")?, 20.0), (token("y")?, 19.5), (token("z")?, 19.0)], &[])?;
    let run = |options: &[&str]| {
        let args = [&["generate", "--text", "hello", "--max-tokens", "12"], options].concat();
        anyhow::Ok(on.run(model.model(), &args)?.exits_with(0))
    };
    let first = run(&["--temperature", "2", "--top-k", "2"])?;
    let seed = first.stderr.split(['.', ' ']).find(|word| word.parse::<u64>().is_ok()).unwrap_or_default();
    assert_eq!(run(&["--temperature", "2", "--top-k", "2", "--seed", seed])?.stdout, first.stdout);
    assert!(!first.stdout.contains('z'));

    let [one, other] = [run(&["--top-p", "0.7", "--seed", "1"])?, run(&["--top-p", "0.7", "--seed", "2"])?];
    assert_ne!(one.stdout, other.stdout);
    assert_eq!((one.stdout + &other.stdout).chars().collect::<HashSet<_>>(), HashSet::from(['x', 'y', '\n']));
    Ok(())
}

fn tokens_are_drawn_as_often_as_they_are_likely_under_the_mask(on: On) -> Result<()> {
    let (one, two) = (token("1")?, token("2")?);
    let model = scripted::model(&[(token("x")?, 30.0), (one, 1.0)], &[])?;
    let mut rig = Rig::new(on, model.model())?;
    let (count, likely) = (if on == On::Cuda { 60 } else { 2000 }, 1f64.exp() / (1f64.exp() + 1.0));
    let guides = vec![Guide::Trie(rig.trie([1, 2])?); count];
    let answers = rig.answers(&guides, warm(5), None)?;

    let share = answers.iter().filter(|answer| answer.tokens.contains(&one)).count() as f64 / count as f64;
    let deviation = (likely * (1.0 - likely) / count as f64).sqrt();
    assert!((share - likely).abs() < 3.0 * deviation, "{share} of the answers, for a probability of {likely}");
    for answer in &answers {
        assert_eq!(answer.tokens.len(), answer.logprobs.len());
        for (&token, logprobs) in answer.tokens.iter().zip(&answer.logprobs) {
            let (listed, probability) = match token {
                _ if token == one => (vec![one, two], likely),
                _ if token == two => (vec![one, two], 1.0 - likely),
                forced => (vec![forced], 1.0),
            };
            assert!(logprobs.top.iter().map(|token| token.0).eq(listed), "{logprobs:?}");
            assert!((f64::from(logprobs.chosen).exp() - probability).abs() < 1e-3, "{logprobs:?}");
        }
    }
    Ok(())
}

fn sampled_answers_do_not_depend_on_the_batch() -> Result<()> {
    let mut rig = Rig::new(On::best_cpu(), &fixture("tiny-qwen2"))?;
    let trie = Guide::Trie(rig.trie(100..900)?);
    for (guide, max_tokens) in [(Guide::Free, Some(8)), (trie, None)] {
        let sampling = Sampling { temperature: 3.0, top_p: 0.95, ..Sampling::default() };
        let mut answers = |batch| {
            let answers = rig.answers(&vec![guide.clone(); 12], Writing { max_tokens, sampling, ..warm(3) }, batch)?;
            anyhow::Ok(answers.into_iter().map(|answer| (answer.tokens, answer.logprobs)).collect::<Vec<_>>())
        };
        let together = answers(None)?;
        assert_eq!(together, answers(Some(1))?);
        assert!(together.iter().map(|(tokens, _)| tokens).collect::<HashSet<_>>().len() > 6, "seeds must matter");
    }
    Ok(())
}

fn the_masks_of_dropped_constraints_are_freed(on: On) -> Result<()> {
    let model = scripted::model(&[(token("8")?, 2.0), (token("2")?, 1.0)], &[])?;
    let mut rig = Rig::new(on, model.model())?;
    let (kept, at_first) = (rig.trie([1, 2])?, rig.engine.stored_masks());
    for digits in 1..200u32 {
        rig.trie((0..8).filter(|digit| digits >> digit & 1 == 1))?;
        assert!(rig.engine.stored_masks() <= at_first + 1);
    }
    let guides = [Guide::Trie(kept), Guide::Trie(rig.trie([3, 8])?)];
    let answers = rig.answers(&guides, Writing::default(), None)?;
    assert!(answers[0].tokens.contains(&token("2")?) && answers[1].tokens.contains(&token("8")?));
    Ok(())
}

fn settings_out_of_range_are_wrong_usage() -> Result<()> {
    for (option, value) in [("--temperature", "-1"), ("--temperature", "NaN"), ("--top-p", "1.5")] {
        let run = On::best_cpu().run(&fixture("tiny-qwen2"), &["generate", "--text", "a", option, value])?;
        assert!(run.exits_with(2).stderr.contains("give 0 to"), "{option} {value}");
    }
    Ok(())
}
