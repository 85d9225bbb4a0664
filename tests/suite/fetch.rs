//! `trieage fetch` against a mock hub.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use assert_cmd::Command;
use serde_json::json;

use crate::support::binary::{Folder, Run};
use crate::support::hub::{COMMIT, Fault, MockHub, NAME, sha256};
use crate::support::models::{ModelCopy, TINY_MODELS, fixture};

tests!(
    a_model_arrives_whole_and_then_needs_no_network,
    a_refusal_gives_its_cause_and_a_way_on,
    a_bad_download_is_not_kept_and_the_next_try_succeeds,
    an_unusable_model_is_refused_before_its_weights_are_downloaded,
    a_file_deleted_from_the_cache_is_fetched_again,
    two_processes_download_each_file_once,
    offline_mode_uses_only_the_cache,
    a_mistyped_folder_is_called_a_folder,
);

const WEIGHTS: &str = "model.safetensors";

/// A hub, and a user whose cache is empty.
struct Setup {
    hub: Arc<MockHub>,
    home: Folder,
}

impl Setup {
    fn serving(folder: &str) -> Result<Self> {
        Ok(Self { hub: MockHub::serve(folder)?, home: Folder::new()? })
    }

    fn command(&self, model: &str) -> Command {
        let mut command = self.home.command(["fetch", "--model", model]);
        command.env_clear().env("HF_HOME", self.home.path("cache")).env("HF_ENDPOINT", &self.hub.endpoint);
        command
    }

    fn run(&self, model: &str) -> Result<Run> {
        Run::of(&mut self.command(model))
    }

    /// Expects success, and returns the messages.
    fn fetch(&self, model: &str) -> Result<String> {
        let run = self.run(model)?.exits_with(0);
        assert_eq!(run.stdout, format!("{}\n", self.snapshot().display()));
        Ok(run.stderr)
    }

    fn snapshot(&self) -> PathBuf {
        self.home.path("cache/hub/models--acme--tiny/snapshots").join(COMMIT)
    }
}

fn bytes_under(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.symlink_metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| bytes_under(&entry?.path())).sum()
}

fn a_model_arrives_whole_and_then_needs_no_network() -> Result<()> {
    for (model, revision) in TINY_MODELS.into_iter().zip(["".to_owned(), "@v1".to_owned(), format!("@{COMMIT}")]) {
        let setup = Setup::serving(&fixture(model))?;
        let name = format!("{NAME}{revision}");
        let stderr = setup.fetch(&name)?;
        for entry in fs::read_dir(fixture(model))? {
            let (file, content) = entry.and_then(|entry| Ok((entry.file_name(), fs::read(entry.path())?)))?;
            let cached = setup.snapshot().join(&file);
            assert!(stderr.contains(&format!("downloading {} (", file.display())), "{stderr}");
            assert!(fs::read(&cached)? == content, "{file:?} differs");
            if cached.extension().is_some_and(|extension| extension == "safetensors") {
                assert_eq!(fs::read_link(cached)?, Path::new("../../blobs").join(sha256(&content)));
            }
        }

        setup.hub.set_fault(Some(Fault::Gone));
        setup.hub.take_requests();
        setup.fetch(&name)?;
        assert_eq!(setup.hub.take_requests(), [""; 0]);
    }
    Ok(())
}

fn a_refusal_gives_its_cause_and_a_way_on() -> Result<()> {
    let setup = Setup::serving(&fixture("tiny-qwen2"))?;
    setup.run("acme/other")?.fails_saying(&["acme/other", "404", "check the name"]);
    setup.run("acme/tiny@v2")?.fails_saying(&["acme/tiny@v2", "404", "revision"]);
    for (fault, cause, way_on) in [
        (Fault::Refuses(401), "401", "HF_TOKEN"),
        (Fault::Refuses(403), "403", "HF_TOKEN"),
        (Fault::Refuses(429), "429", "wait"),
        (Fault::Refuses(503), "503", "try again"),
        (Fault::Gone, "no answer", "check the network"),
    ] {
        setup.hub.set_fault(Some(fault));
        setup.run(NAME)?.fails_saying(&[NAME, cause, way_on]);
    }
    assert!(!setup.home.path("cache").exists(), "a refusal left something in the cache");
    Ok(())
}

fn a_bad_download_is_not_kept_and_the_next_try_succeeds() -> Result<()> {
    for (fault, file, cause) in [
        (Fault::CutsOff(WEIGHTS), WEIGHTS, "cut off"),
        (Fault::Stalls(WEIGHTS), WEIGHTS, "timed out"),
        (Fault::Shortens(WEIGHTS), WEIGHTS, "bytes arrived"),
        (Fault::Corrupts(WEIGHTS), WEIGHTS, "SHA-256"),
        (Fault::Corrupts("tokenizer.json"), "tokenizer.json", "Git hash"),
    ] {
        let setup = Setup::serving(&fixture("tiny-qwen2"))?;
        setup.hub.set_fault(Some(fault));
        Run::of(setup.command(NAME).env("HF_HUB_DOWNLOAD_TIMEOUT", "3"))?.fails_saying(&[file, cause, "try again"]);
        assert!(!setup.snapshot().join(file).exists(), "{fault:?}");
        assert!(bytes_under(&setup.home.path("cache"))? < 100_000, "{fault:?} left part of the weights behind");

        setup.hub.set_fault(None);
        setup.fetch(NAME)?;
    }
    Ok(())
}

fn an_unusable_model_is_refused_before_its_weights_are_downloaded() -> Result<()> {
    for (file, key, value, cause) in [
        ("config.json", "hidden_act", json!("gelu"), "hidden_act"),
        ("tokenizer_config.json", "chat_template", json!(null), "no chat template"),
    ] {
        let copy = ModelCopy::of("tiny-qwen2")?;
        copy.edit_json(file, |content| content[key] = value)?;
        let setup = Setup::serving(copy.model())?;
        setup.run(NAME)?.fails_saying(&[cause]);
        assert!(!setup.hub.take_requests().concat().contains(WEIGHTS));
    }
    Ok(())
}

fn a_file_deleted_from_the_cache_is_fetched_again() -> Result<()> {
    let setup = Setup::serving(&fixture("tiny-qwen3"))?;
    setup.fetch(NAME)?;
    let shard = setup.snapshot().join("model-00002-of-00002.safetensors");
    fs::remove_file(shard.canonicalize()?)?;
    setup.fetch(NAME)?;
    assert!(shard.exists());
    Ok(())
}

fn two_processes_download_each_file_once() -> Result<()> {
    let setup = Setup::serving(&fixture("tiny-qwen2"))?;
    thread::scope(|scope| {
        let other = scope.spawn(|| setup.fetch(NAME));
        setup.fetch(NAME).and(other.join().expect("the other fetch passes"))
    })?;
    let transfer = format!("GET /storage/{WEIGHTS}");
    assert_eq!(setup.hub.take_requests().iter().filter(|request| **request == transfer).count(), 1);
    Ok(())
}

fn offline_mode_uses_only_the_cache() -> Result<()> {
    let setup = Setup::serving(&fixture("tiny-qwen2"))?;
    Run::of(setup.command(NAME).env("HF_HUB_OFFLINE", "1"))?.fails_saying(&[NAME, "HF_HUB_OFFLINE"]);
    assert_eq!(setup.hub.take_requests(), [""; 0]);
    setup.fetch(NAME)?;
    Run::of(setup.command(NAME).env("HF_HUB_OFFLINE", "1"))?.exits_with(0);
    Ok(())
}

fn a_mistyped_folder_is_called_a_folder() -> Result<()> {
    let setup = Setup::serving(&fixture("tiny-qwen2"))?;
    for path in ["./tiny", "../tiny", "/no/such", "~/tiny", "tiny", "models/tiny/", "a/b/c", "my models/tiny", ""] {
        setup.run(path)?.fails_saying(&["there is no folder", path]);
    }
    setup.run(&fixture("tiny-qwen2/model.safetensors"))?.fails_saying(&["is a file", "folder"]);
    setup.run("acme/tiny@../v1")?.fails_saying(&["not a revision"]);
    assert_eq!(setup.hub.take_requests(), [""; 0]);

    fs::create_dir(setup.home.path("models"))?;
    setup.run("models/tiny")?.fails_saying(&["there is no folder", "404"]);
    Ok(())
}
