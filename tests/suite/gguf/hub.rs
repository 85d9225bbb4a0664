//! `NAME[@REVISION]:QUANT`, against a mock hub.

use std::sync::Arc;

use anyhow::Result;

use super::{LLAMA, MIXED, QWEN3, SHARDS, file};
use crate::support::binary::{Folder, Run};
use crate::support::hub::{COMMIT, MockHub, NAME};

tests![a_quantisation_picks_its_shards_and_then_needs_no_network, a_wrong_quantisation_downloads_nothing];

/// Files as publishers name them, with a split set in a folder of its own.
fn hub() -> Result<Arc<MockHub>> {
    let folder = Folder::new()?;
    let whole = [(MIXED, "Tiny-Q6_K.gguf"), (LLAMA, "tiny.BF16.gguf"), (QWEN3, "tiny-f16.gguf")];
    let others = [(QWEN3, "mmproj-tiny-f16.gguf"), (MIXED, "Tiny-UD-Q6_K.gguf")];
    let shards = SHARDS.map(|name| (name, format!("Q4_K_M/{}", name.to_lowercase())));
    for (from, to) in whole.into_iter().chain(others).map(|(from, to)| (from, to.to_owned())).chain(shards) {
        folder.write(&to, std::fs::read(file(from))?)?;
    }
    MockHub::serve(&folder.path("").display().to_string())
}

fn run(hub: &MockHub, home: &Folder, model: &str, args: &[&str]) -> Result<Run> {
    let mut command = home.command(args);
    command.env_clear().env("HF_HOME", home.path("cache")).env("HF_ENDPOINT", &hub.endpoint);
    Run::of(command.args(["--device", "cpu", "--model", &format!("{NAME}{model}")]))
}

fn downloads(hub: &MockHub) -> Vec<String> {
    let requests = hub.take_requests();
    requests.iter().filter_map(|request| Some(request.strip_prefix("GET /storage/")?.to_owned())).collect()
}

fn a_quantisation_picks_its_shards_and_then_needs_no_network() -> Result<()> {
    let (hub, home) = (hub()?, Folder::new()?);
    let fetched = run(&hub, &home, "@v1:Q4_K_M", &["fetch"])?.exits_with(0);
    assert_eq!(downloads(&hub), SHARDS.map(|name| format!("Q4_K_M/{}", name.to_lowercase())));
    assert!(fetched.stderr.contains(&format!("{NAME}@{COMMIT}:Q4_K_M is ready")), "{}", fetched.stderr);

    let generate = ["generate", "--text", "Hi", "--max-tokens", "5"];
    let cached = run(&hub, &home, &format!("@{COMMIT}:q4_k_m"), &generate)?.exits_with(0);
    assert_eq!(hub.take_requests(), [""; 0]);
    for path in [fetched.stdout.trim(), &file(MIXED)] {
        let local = Run::of(home.command(generate).args(["--device", "cpu", "--model", path]))?;
        assert_eq!(local.exits_with(0).stdout, cached.stdout);
    }

    for (model, name) in [(":F16", "tiny-f16.gguf"), (":UD-Q6_K", "Tiny-UD-Q6_K.gguf")] {
        run(&hub, &home, model, &["fetch"])?.exits_with(0);
        assert_eq!(downloads(&hub), [name]);
    }
    Ok(())
}

fn a_wrong_quantisation_downloads_nothing() -> Result<()> {
    let (hub, home) = (hub()?, Folder::new()?);
    for (model, words) in [
        (":Q8_0", ["no Q8_0 file", "q4_k_m", "BF16"]),
        (":Q6_K", ["several files", "Tiny-Q6_K", "Tiny-UD-Q6_K"]),
        (":IQ4_XS", ["IQ4_XS", "not supported", "Q4_K_M"]),
        (":../x", ["../x", "not a quantisation", ":Q4_K_M"]),
        ("", ["but GGUF files", "acme/tiny:QUANT", "q4_k_m"]),
    ] {
        run(&hub, &home, model, &["fetch"])?.fails_saying(&words);
    }
    assert_eq!(downloads(&hub), [""; 0]);
    Ok(())
}
