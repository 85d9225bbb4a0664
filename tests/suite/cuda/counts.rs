//! What can be counted of speed without a card.

use std::fs;

use anyhow::{Context, Result, bail};
use cuda_emulator::{Direction, KernelRun};
use libtest_mimic::Trial;
use trieage::backend::cuda::{Tile, kernels_built};
use trieage::model::Config;

use super::{HIDDEN, REPLAY, Rig, VOCABULARY, alone};
use crate::support::cuda::{Event, Settings, on_emulator, read_log};
use crate::support::harness::Skipped;

tests![
    every_sm_has_work_and_no_weight_is_read_twice,
    no_kernel_spills_and_two_blocks_fit_an_sm_of_sm_86;
    vec![
        counted("a_step_is_one_copy_one_graph_four_bytes_a_read_and_one_wait", count_a_step),
        counted("a_layer_is_seven_launches_and_a_head_norm_one_more", count_a_layer),
        counted("the_fused_head_reads_only_allowed_rows", count_head_reads),
        counted("loads_are_coalesced_and_tiles_have_no_bank_conflicts", count_traffic),
    ],
];

const RTX_3090_SMS: usize = 82;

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
struct Counters;

const LOG: &str = "log.jsonl";

impl Counters {
    fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Vec<Event>> {
        let before = read_log(LOG.as_ref())?.len();
        work()?;
        Ok(read_log(LOG.as_ref())?.split_off(before))
    }

    fn launches_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Vec<KernelRun>> {
        let launch = |event| if let Event::Launch(run) = event { Some(run) } else { None };
        Ok(self.during(work)?.into_iter().filter_map(launch).collect())
    }
}

/// Runs a test alone, with the emulator's counters on.
fn counted(name: &str, test: fn(&Counters) -> Result<()>) -> Trial {
    let settings = Settings { log: Some(LOG.into()), traffic: true, ..Settings::default() };
    alone(&format!("counts::{name}"), on_emulator(&settings), move || test(&Counters))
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
        // Twelve lists have a header of 8 bytes each, and alignment may take 8 more.
        assert!(sent <= 104 + 12 * batch.rows.len() + 48 * lengths.len(), "{sent} bytes sent for {lengths:?}");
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
