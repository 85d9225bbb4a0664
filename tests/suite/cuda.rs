//! What is particular to the CUDA back end: graphs, what a step costs, and the counts that stand in for speed.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use cuda_emulator::{Direction, KernelRun};
use libtest_mimic::Trial;
use serde_json::json;
use trieage::backend::cuda::{Cuda, Tile, kernels_built};
use trieage::backend::{
    Backend, Batch, Bitmask, CacheShape, Launch, Limits, MaskId, Outcome, PAGE_SLOTS, Read, Row, Scoring, Span,
};
use trieage::model::{Config, Model, RandomWeights, Scratch};

use crate::support::backends::cuda;
use crate::support::binary::Folder;
use crate::support::cuda::{Event, Settings, on_emulator, read_log};
use crate::support::harness::{Skipped, trial};

tests![
    a_replayed_graph_gives_the_bytes_of_direct_launches,
    a_pass_that_fails_while_recording_leaves_the_device_usable,
    scores_too_many_for_one_copy_all_come_back,
    every_sm_has_work_and_no_weight_is_read_twice,
    no_kernel_spills_and_two_blocks_fit_an_sm_of_sm_86;
    vec![
        counted("a_step_is_one_copy_one_graph_four_bytes_a_read_and_one_wait", count_a_step),
        counted("a_layer_is_seven_launches_and_a_head_norm_one_more", count_a_layer),
        counted("the_fused_head_reads_only_allowed_rows", count_head_reads),
        counted("loads_are_coalesced_and_tiles_have_no_bank_conflicts", count_traffic),
    ],
];

const REPLAY: Launch = Launch::Replay { program: 0, timed: false };
const RTX_3090_SMS: usize = 82;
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
        let cuda = cuda()?;
        let mut staged = cuda.staged(&LIMITS)?;
        let sparse = cuda.add_mask(&mut staged, &Bitmask::new(VOCABULARY, [5, 6, 2000, 4098]))?;
        let dense = cuda.add_mask(&mut staged, &Bitmask::new(VOCABULARY, 0..VOCABULARY as u32))?;
        Ok(Self {
            model: Model::load(&cuda, &config, &RandomWeights::new(1), config.max_positions)?,
            cache: cuda.cache(&CacheShape { layers, heads: config.heads, pages: PAGES })?,
            scratch: Scratch::new(&cuda, &config, &LIMITS)?,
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

fn every_sm_has_work_and_no_weight_is_read_twice() -> Result<()> {
    let Config { hidden, intermediate, heads, vocabulary, .. } = Config::shape("qwen2.5-0.5b")?;
    for columns in [heads.query_width() + 2 * heads.key_value_width(), hidden, 2 * intermediate, vocabulary] {
        for rows in [1, 8, 40, 64, 2048] {
            let tile = Tile::for_product(rows, columns, RTX_3090_SMS);
            assert!(tile.blocks(rows, columns) >= RTX_3090_SMS, "{rows} x {columns} in {tile:?}");
            assert!(rows > 64 || tile.lines >= rows, "{rows} x {columns} in {tile:?}");
        }
    }
    Ok(())
}

fn no_kernel_spills_and_two_blocks_fit_an_sm_of_sm_86() -> Result<()> {
    // An SM has 65,536 registers, and 100 KB of shared memory of which the driver keeps 1 KB for each block.
    const MOST_SHARED_BYTES: usize = 49 << 10;
    kernels_built().context(Skipped("built without nvcc"))?;
    let log = fs::read_to_string(concat!(env!("OUT_DIR"), "/ptxas.log"))?;
    let reports: Vec<_> = log.split("Compiling entry function").filter(|text| text.contains("for 'sm_86'")).collect();
    assert!(!reports.is_empty(), "ptxas reported no kernel for sm_86");
    for report in reports {
        let count = |unit| report.split_once(unit).and_then(|(text, _)| text.split_whitespace().last()?.parse().ok());
        assert_eq!([count("bytes stack frame"), count("bytes spill stores")], [Some(0); 2], "{report}");
        assert!(count("bytes smem").unwrap_or(0) <= MOST_SHARED_BYTES, "{report}");
        // Two blocks of 128 threads always fit. Larger ones have 256.
        let name = report.split('\'').nth(1).context("a report names its kernel")?;
        let is_small = name.starts_with("attend") || ["64x8", "x64"].iter().any(|tile| name.ends_with(tile));
        assert!(is_small || count("registers").is_some_and(|registers| registers <= 128), "{report}");
    }
    Ok(())
}

/// The emulator's log of this process.
struct Counters(PathBuf);

impl Counters {
    fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Vec<Event>> {
        let before = read_log(&self.0)?.len();
        work()?;
        Ok(read_log(&self.0)?.split_off(before))
    }

    fn launches_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Vec<KernelRun>> {
        let launch = |event| if let Event::Launch(run) = event { Some(run) } else { None };
        Ok(self.during(work)?.into_iter().filter_map(launch).collect())
    }
}

/// The emulator counts for a whole process, so the test runs alone in a new one.
fn counted(name: &str, test: fn(&Counters) -> Result<()>) -> Trial {
    const LOG: &str = "TRIEAGE_TEST_COUNTERS";
    let name = format!("cuda::{name}");
    trial(&name.clone(), move || {
        if let Some(log) = env::var_os(LOG) {
            return test(&Counters(log.into()));
        }
        kernels_built().context(Skipped("built without nvcc"))?;
        let folder = Folder::new()?;
        let log = folder.path("log.jsonl");
        let settings = Settings { log: Some(log.clone()), traffic: true, ..Settings::default() };
        let mut alone = Command::new(env::current_exe()?);
        let output = alone.args(["--exact", &name]).envs(on_emulator(&settings)).env(LOG, log).output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success() && said.contains("1 passed"), "{said}");
        Ok(())
    })
}

fn count_a_step(counters: &Counters) -> Result<()> {
    let mut rig = Rig::new("qwen2", 2)?;
    // The first pass of each pair records a graph, and the second replays it.
    for (lengths, fused) in [(&[1][..], 1), (&[4], 1), (&[2, 3, 1], 0), (&[1, 1, 1, 1], 0), (&[2, 1], 1), (&[1, 5], 1)]
    {
        let batch = rig.batch(1, lengths, fused, false);
        let mut events = counters.during(|| rig.run(&batch, REPLAY))?;
        events.retain(|event| !matches!(event, Event::Launch(KernelRun { host_bytes_written: 0, .. })));
        // A graph's launch is logged when it is queued, and a copy when it runs.
        let [
            Event::GraphLaunch,
            Event::Copy { bytes: sent, direction: Direction::ToDevice },
            Event::Copy { bytes: received, direction: Direction::ToHost },
            Event::Synchronize,
        ] = events[..]
        else {
            bail!("{lengths:?}: {events:?}")
        };
        assert_eq!(received, 4 * lengths.len());
        assert!(sent <= 72 + 12 * batch.rows.len() + 48 * lengths.len(), "{sent} bytes sent for {lengths:?}");
    }
    Ok(())
}

fn count_a_layer(counters: &Counters) -> Result<()> {
    for (architecture, expected) in [("qwen2", 7), ("qwen3", 8)] {
        let launches = |layers| {
            let mut rig = Rig::new(architecture, layers)?;
            let batch = rig.batch(1, &[3, 2], 1, false);
            counters.launches_during(|| rig.run(&batch, REPLAY)).map(|launches| launches.len())
        };
        assert_eq!(launches(2)? - launches(1)?, expected, "{architecture}");
    }
    Ok(())
}

fn count_head_reads(counters: &Counters) -> Result<()> {
    let mut rig = Rig::new("qwen2", 1)?;
    let mut bytes_read = |fused| {
        let batch = rig.batch(1, &[1], fused, false);
        let launches = counters.launches_during(|| rig.run(&batch, REPLAY))?;
        let of_head = launches.iter().filter(|run| run.kernel.starts_with("pick") || run.kernel.starts_with("head"));
        anyhow::Ok(of_head.map(|run| run.global_bytes_read).sum::<usize>())
    };
    // Most of what the fused head reads is its own description and the mask, once for each thread or warp.
    let (fused, whole, head) = (bytes_read(1)?, bytes_read(0)?, VOCABULARY * HIDDEN * 2);
    assert!(fused < head / 10 && whole > head, "fused {fused}, whole {whole}, of a head of {head} bytes");
    Ok(())
}

fn count_traffic(counters: &Counters) -> Result<()> {
    let mut launches = Vec::new();
    for (architecture, rows) in [("qwen2", 16), ("qwen2", 64), ("qwen2", 128), ("qwen2", 320), ("qwen3", 256)] {
        let mut rig = Rig::new(architecture, 2)?;
        let batch = rig.batch(1, &[rows], 1, false);
        launches.extend(counters.launches_during(|| rig.run(&batch, REPLAY))?);
    }
    for form in ["16x8", "64x8", "64x64", "128x64", "128x128", "attend_64", "attend_128"] {
        let runs: Vec<_> = launches.iter().filter(|run| run.kernel.ends_with(form)).collect();
        assert!(!runs.is_empty(), "no pass used {form}");
        for run in runs {
            let traffic = run.traffic.as_ref().context("traffic was asked for")?;
            // Only biases, angles and the batch's own words may take part of a 32-byte sector.
            assert!(run.global_bytes_read >= 30 * traffic.global_sectors, "sectors are read in part: {run:?}");
            // The streamed forms use shared memory only for their last sum.
            assert!(form.ends_with("x8") || traffic.bank_conflicts == 0, "{run:?}");
        }
    }
    Ok(())
}
