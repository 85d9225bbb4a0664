//! The whole engine against transformers in f32, through the real binary. `tests/fixtures/README.md` has the references.

use anyhow::{Context, Result};
use safetensors::SafeTensors;
use serde_json::Value;

use crate::support::binary::{Folder, Run};
use crate::support::cuda::is_emulated;
use crate::support::devices::{On, cpu_and_cuda, every_device, reference_task};
use crate::support::models::{TINY_MODELS, fixture, reference, smollm2_135m};

tests![;
    on_devices![every_device(); tiny_models_logits_match, tiny_models_greedy_answers_match, smollm2_logits_match],
    on_devices![cpu_and_cuda(); smollm2_greedy_answers_match, exact_agrees_with_scoring_each_answer_alone],
    on_devices![[On::Cuda]; smollm2_answers_are_the_same_as_on_the_cpu],
];

/// The most that a logit may differ, for bf16 inputs to every matrix product and f16 keys and values.
const LOGIT_TOLERANCE: f64 = 0.15;
/// Closer calls than this may go either way.
const CLEAR_MARGIN: f64 = 0.15;

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("the references hold a list here")
}

fn numbers(value: &Value) -> Vec<f64> {
    list(value).iter().filter_map(Value::as_f64).collect()
}

fn texts(cases: &[Value]) -> Vec<&str> {
    cases.iter().filter_map(|case| case["text"].as_str()).collect()
}

/// Real weights take the emulator seconds a ticket, so it gets only the first few.
fn affordable(on: On, cases: &[Value], few: usize) -> &[Value] {
    if on == On::Cuda && is_emulated() { &cases[..few] } else { cases }
}

fn logits_match(on: On, model: &str, cases: &[Value]) -> Result<()> {
    for (case, text) in cases.iter().zip(texts(cases)) {
        let folder = Folder::new()?;
        let mut command = on.command(&folder, model, &["inspect", "--text", text, "--dump", "dump.safetensors"]);
        Run::of(command.args(reference_task()))?.exits_with(0);
        let bytes = std::fs::read(folder.path("dump.safetensors"))?;
        let dump = SafeTensors::deserialize(&bytes)?;
        let ids: Vec<i64> = bytemuck::pod_collect_to_vec(dump.tensor("token_ids")?.data());
        let logits: Vec<f32> = bytemuck::pod_collect_to_vec(dump.tensor("logits")?.data());

        let prompt: Vec<i64> = list(&case["tokens"]).iter().filter_map(Value::as_i64).collect();
        assert_eq!(ids[..prompt.len()], prompt, "{model}: the prompt's tokens");
        let got = logits.chunks(logits.len() / ids.len()).nth(prompt.len() - 1).context("a row for each token")?;
        let errors = numbers(&case["ids"]).into_iter().zip(numbers(&case["logits"]));
        let worst = errors.map(|(id, want)| (f64::from(got[id as usize]) - want).abs()).max_by(f64::total_cmp);
        let worst = worst.context("the references hold logits")?;
        assert!(worst <= LOGIT_TOLERANCE, "{model}, {} tokens: a logit is off by {worst}", prompt.len());
    }
    Ok(())
}

fn tiny_models_logits_match(on: On) -> Result<()> {
    TINY_MODELS.iter().try_for_each(|name| logits_match(on, &fixture(name), list(&reference(name)?["logits"])))
}

fn smollm2_logits_match(on: On) -> Result<()> {
    logits_match(on, smollm2_135m()?, affordable(on, list(&reference("smollm2-135m")?["logits"]), 1))
}

/// An answer must follow the reference through every fork up to the first close call.
fn greedy_answers_match(on: On, model: &str, cases: &[Value]) -> Result<()> {
    let tokenizer = trieage::model::open_tokenizer(model, &|_| {})?.1;
    let rows = on.classify(model, &texts(cases), &["--decode", "greedy"])?.exits_with(0).rows()?;
    assert_eq!(rows.len(), cases.len());
    let mut whole_answers = 0;
    for (row, case) in rows.iter().zip(cases) {
        let want: Vec<u32> = serde_json::from_value(case["tokens"].clone())?;
        let close_call = list(&case["forks"]).iter().find(|fork| fork["margin"].as_f64() <= Some(CLEAR_MARGIN));
        let certain = close_call.and_then(|fork| fork["at"].as_u64()).map_or(want.len(), |at| at as usize);
        let got = row["raw"].as_str().context("a row has its raw text")?;
        assert!(got.as_bytes().starts_with(&tokenizer.decode(&want[..certain])), "{model}: {got} for {case}");
        assert_eq!(row["action"], "accept");
        whole_answers += usize::from(certain == want.len());
    }
    assert!(whole_answers > 0, "{model}: every ticket had a close call");
    Ok(())
}

fn tiny_models_greedy_answers_match(on: On) -> Result<()> {
    TINY_MODELS.iter().try_for_each(|name| greedy_answers_match(on, &fixture(name), list(&reference(name)?["greedy"])))
}

fn smollm2_greedy_answers_match(on: On) -> Result<()> {
    greedy_answers_match(on, smollm2_135m()?, affordable(on, list(&reference("smollm2-135m")?["greedy"]), 3))
}

fn smollm2_answers_are_the_same_as_on_the_cpu(on: On) -> Result<()> {
    let references = reference("smollm2-135m")?;
    let clear = |case: &&Value| list(&case["forks"]).iter().all(|fork| fork["margin"].as_f64() > Some(CLEAR_MARGIN));
    let cases: Vec<Value> = list(&references["greedy"]).iter().rev().filter(clear).cloned().collect();
    let answers =
        |device: On| device.classify(smollm2_135m()?, &texts(affordable(on, &cases, 3)), &["--decode", "greedy"]);
    let [got, want] = [answers(on)?.exits_with(0).rows()?, answers(On::best_cpu())?.exits_with(0).rows()?];
    assert!(want.len() >= 3);
    assert_eq!(got, want);
    Ok(())
}

fn exact_agrees_with_scoring_each_answer_alone(on: On) -> Result<()> {
    let tiny = TINY_MODELS.map(|name| (fixture(name), name, 2));
    for (model, name, few) in tiny.into_iter().chain([(smollm2_135m()?.into(), "smollm2-135m", 1)]) {
        let references = reference(name)?;
        let cases = affordable(on, list(&references["probabilities"]), few);
        let rows = on.classify(&model, &texts(cases), &["--decode", "exact"])?.exits_with(0).rows()?;
        assert_eq!(rows.len(), cases.len());
        for (row, case) in rows.iter().zip(cases) {
            let answers = case["answers"].as_object().context("probabilities by answer")?;
            let probability_of = |wanted: &dyn Fn(&Value) -> bool| -> f64 {
                let chosen =
                    answers.iter().filter(|(text, _)| serde_json::from_str(text).is_ok_and(|json| wanted(&json)));
                chosen.filter_map(|(_, probability)| probability.as_f64()).sum()
            };
            // An error in a logit is an error of about that size in a log-probability.
            let near =
                |got: &Value, want: f64| got.as_f64().is_some_and(|got| (got / want).ln().abs() <= LOGIT_TOLERANCE);
            let best = answers.values().filter_map(Value::as_f64).fold(0.0, f64::max);
            assert!(near(&row["confidence"], best), "{name}: {row} against {best}");
            assert!(near(&row["confidence"], probability_of(&|answer| *answer == row["output"])), "{name}: {row}");
            for (field, entries) in row["probabilities"].as_object().context("probabilities by field")? {
                for entry in list(entries) {
                    let want = probability_of(&|answer| answer[field] == entry["value"]);
                    assert!(near(&entry["probability"], want), "{name}: {field} has {entry}, want {want}");
                }
            }
        }
    }
    Ok(())
}
