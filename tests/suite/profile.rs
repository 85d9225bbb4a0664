//! `trieage profile`, through the real binary. Times are checked for their form, never for their size.

use std::fs;

use anyhow::{Context, Result};
use cuda_emulator::Direction;
use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::backends;
use crate::support::binary::{Folder, Run};
use crate::support::cuda::{Event, Settings, on_emulator, read_log};
use crate::support::devices::{On, cpu_and_cuda};
use crate::support::models::{ModelCopy, fixture};

tests![
    a_timed_device_gives_every_spread_rate_and_table,
    the_emulator_gives_counts_that_match_its_own_and_no_times,
    a_kernel_that_miscalculates_stops_the_profile,
    files_are_replaced_only_when_asked,
    a_shape_needs_no_download_and_one_too_large_for_the_card_is_refused,
    a_model_too_large_for_the_host_is_refused,
    wrong_options_are_wrong_usage;
    on_devices![cpu_and_cuda(); the_masked_variants_agree_and_only_one_sends_logits],
];

const VARIANTS: [&str; 4] = ["unmasked", "host_masked", "device_masked", "fused"];
const QUICK: [&str; 3] = ["profile", "--repeats", "3"];
const QUICK_JSON: [&str; 4] = ["profile", "--repeats", "3", "--json"];

/// Of `tiny-qwen2`.
const VOCABULARY: usize = 613;
const HIDDEN: usize = 128;
const ALL_LOGITS: usize = 4 + 4 * VOCABULARY;

fn list<'a>(profile: &'a Value, key: &str) -> &'a [Value] {
    profile[key].as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn emulated(folder: &Folder, settings: &Settings, args: &[&str]) -> Result<Run> {
    backends::cuda()?;
    Run::of(On::Cuda.command(folder, &fixture("tiny-qwen2"), args).envs(on_emulator(settings)))
}

fn the_masked_variants_agree_and_only_one_sends_logits(on: On) -> Result<()> {
    let model = fixture("tiny-qwen2");
    let profile = on.run(&model, &QUICK_JSON)?.exits_with(0).json()?;
    assert_eq!((&profile["random_weights"], &profile["vocabulary"]), (&json!(false), &json!(VOCABULARY)));

    // The fork is the built-in task's first, so its token starts one of the four categories.
    let (_, tokenizer) = trieage::model::open_tokenizer(&model, &|_| {})?;
    let token = &profile["step"]["fused"]["token"];
    let text = tokenizer.decode(&[number(token) as u32]);
    assert!(["billing", "delivery", "technical", "unknown"].iter().any(|value| value.as_bytes().starts_with(&text)));
    assert_eq!(profile["allowed_tokens"], 4);
    assert_ne!(profile["step"]["unmasked"]["token"], *token, "the mask must matter for this test to tell anything");

    for part in ["step", "head"] {
        let column = |key: &str| json!(VARIANTS.map(|variant| &profile[part][variant][key]));
        assert_eq!(column("token"), json!([profile["step"]["unmasked"]["token"], token, token, token]), "{part}");
        assert_eq!(column("host_bytes"), json!([4, ALL_LOGITS, 4, 4]), "{part}");
        assert_eq!(column("head_bytes"), json!([VOCABULARY, VOCABULARY, VOCABULARY, 4].map(|rows| 2 * HIDDEN * rows)));
    }

    let mut masks = Vec::new();
    for pair in list(&profile, "sweep").chunks(2) {
        let [whole, fused] = [&pair[0], &pair[1]];
        assert_eq!(json!([whole["variant"], fused["variant"]]), json!(VARIANTS[2..]));
        assert_eq!(whole["token"], fused["token"]);
        assert_eq!(number(&fused["host_bytes"]), 4.0 * number(&fused["batch"]));
        masks.extend((fused["batch"] == 8).then_some(&fused["allowed_tokens"]));
    }
    assert_eq!(json!(masks), json!([1, 8, 64, 512, VOCABULARY]));
    Ok(())
}

fn a_timed_device_gives_every_spread_rate_and_table() -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    let run = Run::of(On::best_cpu().command(&folder, &model, &QUICK).args(["--out", "a/b"]))?.exits_with(0);
    for words in ["over 3 rounds", "device p50", "The head alone", "of the limit", "fused × 64", "GFLOP/s"] {
        assert!(run.stdout.contains(words), "want {words:?} in:\n{}", run.stdout);
    }
    assert!(run.stderr.contains("timing the step"), "{}", run.stderr);
    for (chart, label) in [("a/b/step.svg", "median, ms"), ("a/b/sweep.svg", "device_masked × 64")] {
        assert!(fs::read_to_string(folder.path(chart))?.contains(label), "{chart}");
    }

    let profile: Value = serde_json::from_slice(&fs::read(folder.path("a/b/profile.json"))?)?;
    let costs = ["step", "head"].iter().flat_map(|part| VARIANTS.map(|variant| &profile[part][variant]));
    for cost in costs.chain(list(&profile, "sweep")) {
        let [wall, device] = [cost, &cost["device"]].map(|of| ["p50_us", "p90_us", "p99_us"].map(|p| number(&of[p])));
        assert!(wall.is_sorted() && device.is_sorted() && 0.0 < device[0] && device[0] <= wall[0], "{cost}");
    }
    for kernel in list(&profile, "kernels") {
        let bytes_per_s = number(&kernel["bytes"]) / (number(&kernel["p50_us"]) * 1e-6);
        let from_share = number(&kernel["share_of_limit"]) * number(&profile["limit_gb_per_s"]) * 1e9;
        assert!((bytes_per_s / from_share - 1.0).abs() < 1e-9, "{kernel}");
    }
    let rows: Vec<&Value> = list(&profile, "products").iter().step_by(4).map(|product| &product["rows"]).collect();
    assert_eq!(json!(rows), json!([1, 8, 40, 64, 512]));

    // The bytes that the shape gives each product are those of its matrices in the checkpoint.
    let file = fs::read(format!("{model}/model.safetensors"))?;
    let tensors = SafeTensors::deserialize(&file)?.tensors();
    for (kernel, matrices) in [
        ("project_qkv", &["q_proj", "k_proj", "v_proj"][..]),
        ("add_linear_output", &["o_proj"]),
        ("swiglu", &["gate_proj", "up_proj"]),
        ("add_linear_down", &["down_proj"]),
        ("pick_whole_head", &["embed_tokens"]),
    ] {
        let is_read = |name: &str| matrices.iter().any(|matrix| name.ends_with(&format!(".{matrix}.weight")));
        let stored: usize = tensors.iter().filter(|(name, _)| is_read(name)).map(|(_, view)| view.data().len()).sum();
        let cost = list(&profile, "kernels").iter().find(|cost| cost["kernel"] == kernel).context(kernel)?;
        assert_eq!(cost["bytes"], stored, "{kernel}");
    }
    Ok(())
}

fn the_emulator_gives_counts_that_match_its_own_and_no_times() -> Result<()> {
    let (folder, settings) = (Folder::new()?, Settings { log: Some("log.jsonl".into()), ..Settings::default() });
    let run = emulated(&folder, &settings, &["profile", "--repeats", "50", "--out", "."])?.exits_with(0);
    assert!(run.stdout.contains("counts and no times") && !run.stdout.contains("p50"), "{}", run.stdout);
    assert!(fs::read_to_string(folder.path("step.svg"))?.contains("bytes to the host"));
    let text = fs::read_to_string(folder.path("profile.json"))?;
    let timed: Vec<&str> = text.lines().filter(|line| line.contains("_us\"") || line.contains("_per_s\"")).collect();
    assert!(!timed.is_empty() && timed.iter().all(|line| line.contains("null")), "{text}");
    let profile: Value = serde_json::from_str(&text)?;
    assert_eq!(profile["repeats"], 1);

    // The first four passes that send anything back are the four steps, in some order.
    let log = read_log(&folder.path("log.jsonl"))?;
    let sent = |event: &Event| match *event {
        Event::Copy { bytes, direction: Direction::ToHost } => Some(bytes),
        _ => None,
    };
    let passes = log.split(|event| *event == Event::Synchronize);
    let reading: Vec<&[Event]> = passes.filter(|pass| pass.iter().any(|event| sent(event).is_some())).collect();
    let mut counted: Vec<usize> = reading[..4].iter().map(|pass| pass.iter().filter_map(sent).sum()).collect();
    let mut reported = VARIANTS.map(|variant| number(&profile["step"][variant]["host_bytes"]) as usize);
    counted.sort();
    reported.sort();
    assert_eq!(counted, reported);
    let after = reading[4].iter().any(|event| matches!(event, Event::Launch(run) if run.kernel == "embed"));
    assert!(!after, "a step was repeated");

    for name in ["embed", "rms_norm", "project_qkv", "attend", "add_linear", "swiglu", "gather_reads"] {
        let is_launch = |event: &&Event| matches!(event, Event::Launch(run) if run.kernel.starts_with(name));
        let named = |cost: &&Value| cost["kernel"].as_str().is_some_and(|kernel| kernel.starts_with(name));
        let calls: f64 = list(&profile, "kernels").iter().filter(named).map(|cost| number(&cost["calls"])).sum();
        assert_eq!(reading[0].iter().filter(is_launch).count() as f64, calls, "{name}");
    }
    Ok(())
}

fn a_kernel_that_miscalculates_stops_the_profile() -> Result<()> {
    let settings = Settings { miscalculate: Some("pick_allowed_rows".into()), ..Settings::default() };
    emulated(&Folder::new()?, &settings, &QUICK)?.fails_saying(&["the fused step scored token", "trieage doctor"]);
    Ok(())
}

fn files_are_replaced_only_when_asked() -> Result<()> {
    let folder = Folder::new()?;
    let chart = folder.write("out/sweep.svg", "mine")?;
    let run = |more: &[&str]| Run::of(On::best_cpu().command(&folder, &fixture("tiny-llama"), &QUICK_JSON).args(more));

    run(&["--out", "out"])?.fails_saying(&["sweep.svg exists", "--overwrite"]);
    run(&["--out", "out/sweep.svg"])?.fails_saying(&["cannot write in out/sweep.svg"]);
    assert_eq!((fs::read_to_string(&chart)?, fs::read_dir(folder.path("out"))?.count()), ("mine".into(), 1));

    let printed = run(&["--out", "out", "--overwrite"])?.exits_with(0).stdout;
    assert!(fs::read_to_string(&chart)?.starts_with("<svg"));
    assert_eq!(fs::read_to_string(folder.path("out/profile.json"))?, printed);
    Ok(())
}

fn a_shape_needs_no_download_and_one_too_large_for_the_card_is_refused() -> Result<()> {
    let settings = Settings { memory_bytes: Some(100 << 20), ..Settings::default() };
    let run = emulated(&Folder::new()?, &settings, &["profile", "--shape", "qwen2.5-0.5b"])?;
    assert!(run.stderr.contains("seeded random weights in the shape of qwen2.5-0.5b"), "{}", run.stderr);
    run.fails_saying(&["988 MB of weights", "the card has 105 MB free", "smaller model"]);
    Ok(())
}

fn a_model_too_large_for_the_host_is_refused() -> Result<()> {
    let copy = ModelCopy::of("tiny-llama")?;
    copy.edit_json("config.json", |config| {
        (config["num_hidden_layers"], config["intermediate_size"]) = (json!(1024), json!(1 << 24));
    })?;
    On::best_cpu().run(copy.model(), &QUICK)?.fails_saying(&["13194.", "GB of weights", "the machine has", "smaller"]);
    Ok(())
}

fn wrong_options_are_wrong_usage() -> Result<()> {
    let folder = Folder::new()?;
    assert!(folder.run(["profile", "--shape", "gpt"])?.exits_with(2).stderr.contains("qwen2.5-7b"));
    folder.run(["profile", "--repeats", "0"])?.exits_with(2);
    folder.run(["profile", "--overwrite"])?.exits_with(2);
    Ok(())
}
