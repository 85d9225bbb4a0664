//! Runs whole models on a device and on the CPU, the way tickets run: a shared prefix, forks, replayed steps, a tree.

use anyhow::Result;
use serde_json::json;

use super::{Check, open_cpu, root_mean_square, worst};
use crate::backend::cpu::Isa;
use crate::backend::{Bitmask, Device, DeviceChoice};
use crate::constraint::answer_text;
use crate::engine::{Engine, Step, TreeRow};
use crate::model::{Checkpoint, Config, RandomWeights, Recipe};
use crate::task::Task;

/// For the root mean square of a position's errors, over the spread of its scores. Rounding to bf16 in another order
/// gives about a tenth of this; a wrong kernel leaves the scores with little in common.
const TOLERANCE: f64 = 0.05;

/// For a task without examples.
const TICKETS: [&str; 2] = ["My P02 device will not start. This is urgent.", "I was charged twice for my order."];

/// Small models with random weights: one with Qwen2's bias, one with Qwen3's head norms, and a quantised one.
pub fn check_small_models(choice: &DeviceChoice) -> Result<Vec<Check>> {
    let check = |(kind, [query_heads, key_value_heads, head_size], recipe): (&str, [usize; 3], _)| {
        let config = Config::from_json(&json!({
            "model_type": kind, "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 448,
            "num_attention_heads": query_heads, "num_key_value_heads": key_value_heads, "head_dim": head_size,
            "vocab_size": 2003, "max_position_embeddings": 256,
        }))?;
        let (name, weights) = match recipe {
            Some(recipe) => (format!("{recipe} {kind}"), RandomWeights::new(1).quantised(recipe, &config)),
            None => (kind.to_owned(), RandomWeights::new(1)),
        };
        let tokens: Vec<u32> = (0..100).map(|index| index * 19).collect();
        let scores_on = |device: Device| {
            let any_token = Bitmask::new(config.vocabulary, 0..config.vocabulary as u32);
            let mut engine = Engine::new(device, &config, &weights, &any_token, None)?;
            scores(&mut engine, &tokens[..55], &[tokens[55..85].to_vec(), tokens[85..90].to_vec()], &tokens[90..])
        };
        Ok(compare(format!("a small {name} model"), scores_on(choice.open()?)?, scores_on(open_cpu(Isa::Portable)?)?))
    };
    let quantised = ("llama", [4, 2, 64], Some(Recipe::Q4KM));
    [("qwen2", [7, 1, 64], None), ("qwen3", [4, 2, 128], None), quantised].into_iter().map(check).collect()
}

/// A few tickets' scores on real weights. A card is compared with the CPU, and the CPU with its portable path.
pub fn compare_with_cpu(engine: &mut Engine, checkpoint: &Checkpoint, task: &Task) -> Result<Check> {
    let frame = checkpoint.chat.frame(&checkpoint.tokenizer, Some(&task.prompt))?;
    let mut texts: Vec<&str> = task.examples.iter().filter_map(|ticket| ticket.text.as_deref().ok()).collect();
    // The shortest are sure to fit the context if any do, and keep the check quick.
    texts.extend(TICKETS);
    texts.sort_by_key(|text| text.len());
    let tickets = texts.iter().take(3).map(|text| Ok(frame.rest(text)?.tokens)).collect::<Result<Vec<_>>>()?;
    let answer = checkpoint.tokenizer.encode(&answer_text(&task.fields, &vec![0; task.fields.len()]))?;

    let isa = if engine.describe().kind == "cpu" { Isa::Portable } else { Isa::best() };
    let mut reference = Engine::load(open_cpu(isa)?, checkpoint, Some(engine.capacity().context))?;
    let [got, want] = [engine, &mut reference].map(|engine| scores(engine, frame.prefix(), &tickets, &answer));
    Ok(compare(format!("{} tickets' scores with {}", tickets.len(), checkpoint.name), got?, want?))
}

/// For each ticket, the scores after its prompt, and on two branches that follow the start of `answer`.
/// Each place is scored over the whole head and, fused, over a spread of tokens.
fn scores(engine: &mut Engine, prefix: &[u32], tickets: &[Vec<u32>], answer: &[u32]) -> Result<Vec<Vec<f32>>> {
    let vocabulary = engine.capacity().limits.vocabulary;
    let spread = Bitmask::new(vocabulary, (0..vocabulary as u32).step_by(vocabulary.div_ceil(256)));
    let masks = [engine.any_token(), engine.mask(&spread)?];
    let ask = |step: &mut Step| masks.iter().for_each(|&mask| step.ask(mask, true));
    let prefix = engine.prefill(prefix)?;

    let mut picks = Vec::new();
    for ticket in tickets {
        let mut prompt = Step::chain(ticket.as_slice());
        ask(&mut prompt);
        let (sequence, after_prompt) = engine.compute(&prefix, prompt)?;

        let mut tree = Step::chain(&answer[..answer.len().min(3)]);
        for (index, token) in [answer[answer.len() / 2], answer[answer.len() - 1]].into_iter().enumerate() {
            tree.tree.push(TreeRow { token, depth: 0, subtree_end: index + 1 });
            ask(&mut tree);
        }
        picks.extend(after_prompt.into_iter().chain(engine.compute(&sequence, tree)?.1));
    }
    Ok(picks.into_iter().map(|pick| pick.scores).collect())
}

fn compare(name: String, got: Vec<Vec<f32>>, want: Vec<Vec<f32>>) -> Check {
    // A softmax ignores a shift of all scores, so the comparison does too.
    let centred = |scores: &[f32]| {
        let mean = scores.iter().copied().map(f64::from).sum::<f64>() / scores.len() as f64;
        scores.iter().map(|score| score - mean as f32).collect::<Vec<_>>()
    };
    let errors = got.iter().zip(&want).map(|(got, want)| {
        let (got, want) = (centred(got), centred(want));
        root_mean_square(got.iter().zip(&want).map(|(got, want)| got - want)) / root_mean_square(want.iter().copied())
    });
    Check { name, error: worst(errors), tolerance: TOLERANCE }
}
