//! What is particular to the CUDA back end: graphs, what a step costs, and a device that fails.

mod counts;
mod failures;
mod traffic;

use std::env;
use std::ffi::OsString;
use std::io::{Write, stderr};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use serde_json::json;
use trieage::backend::cuda::{Cuda, kernels_built};
use trieage::backend::{
    Backend, Batch, Bitmask, CacheShape, Launch, Limits, MaskId, Outcome, PAGE_SLOTS, Read, Row, Scoring, Span,
};
use trieage::model::{Config, Model, RandomWeights, Scratch};

use crate::support::backends::cuda;
use crate::support::binary::Folder;
use crate::support::harness::{Skipped, trial};

tests![
    a_replayed_graph_gives_the_bytes_of_direct_launches,
    a_pass_that_fails_while_recording_leaves_the_device_usable,
    scores_too_many_for_one_copy_all_come_back;
    counts::trials(),
    traffic::trials(),
    failures::trials(),
];

/// A process has one driver, so a test that needs its own runs in a new one, in a fresh folder.
fn alone(
    name: &str,
    environment: Vec<(&'static str, OsString)>,
    test: impl FnOnce() -> Result<()> + Send + 'static,
) -> Trial {
    const ALONE: &str = "TRIEAGE_TEST_IS_ALONE";
    let name = format!("cuda::{name}");
    trial(&name.clone(), move || {
        if env::var_os(ALONE).is_some() {
            return test();
        }
        kernels_built().context(Skipped("built without nvcc"))?;
        let (folder, mut command) = (Folder::new()?, Command::new(env::current_exe()?));
        command.args(["--exact", &name]).current_dir(folder.path("")).envs(environment).env(ALONE, "1");
        let output = command.output()?;
        if shows_figures() {
            stderr().write_all(&output.stderr)?;
        }
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success() && said.contains(" 1 passed"), "{said}");
        Ok(())
    })
}

/// With `--nocapture`, the counts are shown as well as checked.
fn shows_figures() -> bool {
    env::args().any(|argument| argument == "--nocapture")
}

const REPLAY: Launch = Launch::Replay { program: 0, timed: false };
const VOCABULARY: usize = 4099;
const HIDDEN: usize = 128;
const PAGES: usize = 64;

const LIMITS: Limits = Limits {
    rows: 320,
    spans: 32,
    listed_pages: PAGES,
    subtree_ends: 0,
    reads: 32,
    whole_head_reads: 32,
    scores: 128,
    vocabulary: VOCABULARY,
};

/// A small random model on the device.
struct Rig {
    cuda: Cuda,
    model: Model<Cuda>,
    cache: <Cuda as Backend>::Cache,
    scratch: Scratch<Cuda>,
    staged: <Cuda as Backend>::Staged,
    /// Four ids for the fused head, and all of them for the whole head.
    masks: [MaskId; 2],
    /// How often the back end has asked for the pass's operations.
    calls: usize,
}

impl Rig {
    fn new(architecture: &str, layers: usize) -> Result<Self> {
        let config = Config::from_json(&json!({
            "model_type": architecture, "num_hidden_layers": layers, "hidden_size": HIDDEN, "intermediate_size": 2048,
            "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": if architecture == "qwen3" { 128 } else { 64 },
            "vocab_size": VOCABULARY, "tie_word_embeddings": true, "max_position_embeddings": 512, "rope_theta": 1e6,
        }))?;
        Self::of(&config, &RandomWeights::new(1))
    }

    fn of(config: &Config, weights: &RandomWeights) -> Result<Self> {
        let (cuda, layers) = (cuda()?, config.layers);
        let mut staged = cuda.staged(&LIMITS)?;
        let sparse = cuda.add_mask(&mut staged, &Bitmask::new(VOCABULARY, [5, 6, 2000, 4098]))?;
        let dense = cuda.add_mask(&mut staged, &Bitmask::new(VOCABULARY, 0..VOCABULARY as u32))?;
        Ok(Self {
            model: Model::load(&cuda, config, weights, config.max_positions)?,
            cache: cuda.cache(&CacheShape { layers, heads: config.heads, pages: PAGES })?,
            scratch: Scratch::new(&cuda, config, &LIMITS)?,
            staged,
            masks: [sparse, dense],
            calls: 0,
            cuda,
        })
    }

    /// New sequences of these lengths, each read at its end: the first `fused` by the fused head.
    fn batch(&self, seed: u64, lengths: &[u32], fused: usize, with_scores: bool) -> Batch {
        let (mut batch, mut random) = (Batch::default(), fastrand::Rng::with_seed(seed));
        for (index, &rows) in lengths.iter().enumerate() {
            let (first_row, first_page) = (batch.rows.len() as u32, batch.pages.len() as u32);
            batch.spans.push(Span { first_row, rows, first_entry: 0, first_page, trunk: rows, first_subtree_end: 0 });
            batch.pages.extend(first_page..first_page + rows.div_ceil(PAGE_SLOTS as u32));
            batch.rows.extend((0..rows).map(|position| Row {
                token: random.u32(..VOCABULARY as u32),
                position,
                slot: first_page * PAGE_SLOTS as u32 + position,
            }));
            let (mask, scoring) =
                if index < fused { (self.masks[0], Scoring::AllowedRows) } else { (self.masks[1], Scoring::WholeHead) };
            batch.reads.push(Read { row: first_row + rows - 1, mask, scoring, with_scores });
        }
        batch
    }

    fn run(&mut self, batch: &Batch, launch: Launch) -> Result<Outcome> {
        self.cuda.run(&mut self.staged, batch, launch, &mut |batch| {
            self.calls += 1;
            self.model.extend(&self.cuda, batch, &mut self.cache, &mut self.scratch)?;
            self.model.read(&self.cuda, batch, &mut self.scratch)
        })
    }
}

fn a_replayed_graph_gives_the_bytes_of_direct_launches() -> Result<()> {
    let (mut direct, mut replayed) = (Rig::new("qwen2", 2)?, Rig::new("qwen2", 2)?);
    let passes: [(&[u32], usize, &str); 8] = [
        (&[9, 1, 20, 2], 1, "a new graph"),
        (&[5, 5, 5, 2], 1, "a replay"),
        (&[1], 1, "a new graph"),
        (&[1], 0, "a new graph"),
        (&[8], 1, "a replay"),
        (&[1, 1, 1, 29], 1, "a replay"),
        (&[200, 60], 1, "too large for a graph"),
        (&[200, 60], 1, "too large for a graph"),
    ];
    for (seed, (lengths, fused, expected)) in (0..).zip(passes) {
        let (batch, calls) = (direct.batch(seed, lengths, fused, seed != 4), replayed.calls);
        let (want, got) = (direct.run(&batch, Launch::Direct)?, replayed.run(&batch, REPLAY)?);
        assert!(want.picks.len() == lengths.len() && want.picks.iter().all(|pick| pick.id.is_ok()));
        assert!(got.picks == want.picks, "{lengths:?}: the picks or scores differ");
        assert_eq!(replayed.calls == calls, expected == "a replay", "{lengths:?} should be {expected}");
    }
    Ok(())
}

fn a_pass_that_fails_while_recording_leaves_the_device_usable() -> Result<()> {
    let mut rig = Rig::new("qwen2", 1)?;
    let batch = rig.batch(1, &[3], 1, true);
    let want = rig.run(&batch, Launch::Direct)?.picks;
    for launch in [REPLAY, Launch::TimeEachOp] {
        let failed = rig.cuda.run(&mut rig.staged, &batch, launch, &mut |_| bail!("the pass's own error"));
        assert_eq!(failed.err().context("the pass failed")?.to_string(), "the pass's own error");
        assert_eq!(rig.run(&batch, REPLAY)?.picks, want);
    }
    Ok(())
}

fn scores_too_many_for_one_copy_all_come_back() -> Result<()> {
    let mut rig = Rig::new("qwen2", 1)?;
    let mut batch = rig.batch(1, &[1], 0, true);
    batch.reads = vec![batch.reads[0]; LIMITS.reads];
    let outcome = rig.run(&batch, REPLAY)?;
    assert_eq!(outcome.host_bytes, LIMITS.reads * 4 * (1 + VOCABULARY));
    assert!(outcome.picks.iter().all(|pick| pick.scores.len() == VOCABULARY && *pick == outcome.picks[0]));
    Ok(())
}
