//! What can be counted of speed without a card: registers, blocks, launches and copies.

use std::fs;

use anyhow::{Context, Result, bail};
use cuda_emulator::{Direction, KernelRun};
use libtest_mimic::Trial;
use trieage::backend::cuda::{Tile, kernels_built};
use trieage::model::Config;

use super::{HIDDEN, REPLAY, Rig, VOCABULARY, alone, shows_figures};
use crate::support::cuda::{Event, Settings, on_emulator, read_log};
use crate::support::harness::Skipped;

tests![
    every_sm_has_work,
    no_kernel_spills_and_two_blocks_fit_an_sm_of_sm_86;
    vec![
        counted("a_step_is_one_copy_one_graph_four_bytes_a_read_and_one_wait", count_a_step),
        counted("a_layer_is_seven_launches_and_a_head_norm_one_more", count_a_layer),
        counted("the_fused_head_reads_only_allowed_rows", count_head_reads),
    ],
];

const RTX_3090_SMS: usize = 82;

fn every_sm_has_work() -> Result<()> {
    let Config { hidden, intermediate, heads, vocabulary, .. } = Config::shape("qwen2.5-0.5b")?;
    for columns in [heads.query_width() + 2 * heads.key_value_width(), hidden, 2 * intermediate, vocabulary] {
        for (rows, is_quantised) in [1, 8, 40, 2048].into_iter().flat_map(|rows| [(rows, false), (rows, true)]) {
            // The tile is chosen for the padded rows, but only blocks with real ones have work.
            let tile = Tile::for_product(usize::next_power_of_two(rows), columns, is_quantised, RTX_3090_SMS);
            let (blocks, kind) = (tile.blocks(rows, columns), if is_quantised { "quantised" } else { "bf16" });
            let figures = format!("{rows} x {columns} {kind}: {blocks} blocks of {} x {}", tile.lines, tile.columns);
            if shows_figures() {
                eprintln!("{figures}");
            }
            assert!(blocks >= RTX_3090_SMS, "{figures}");
        }
    }
    Ok(())
}

fn no_kernel_spills_and_two_blocks_fit_an_sm_of_sm_86() -> Result<()> {
    kernels_built().context(Skipped("built without nvcc"))?;
    let log = fs::read_to_string(concat!(env!("OUT_DIR"), "/ptxas.log"))?;
    let fatbin = fs::read(concat!(env!("OUT_DIR"), "/kernels.fatbin"))?;
    let ptx = String::from_utf8_lossy(&fatbin);
    let kernels: Vec<_> = ptx.split(".entry ").skip(1).collect();
    assert!(!kernels.is_empty(), "the fatbin has no readable PTX");
    for kernel in kernels {
        let name = kernel.split('(').next().unwrap_or_default();
        let bounds = kernel.split_once(".maxntid ").with_context(|| format!("{name} has no launch bounds"))?.1;
        let threads: usize = bounds.split([',', '\n']).next().unwrap_or_default().parse()?;

        let mut reports = log.split("Compiling entry function ");
        let report =
            reports.find(|text| text.starts_with(&format!("'{name}' for 'sm_86'"))).context(name.to_owned())?;
        let count = |unit| report.split_once(unit).and_then(|(text, _)| text.split_whitespace().last()?.parse().ok());
        assert_eq!([count("bytes stack frame"), count("bytes spill stores")], [Some(0); 2], "{report}");
        let (registers, shared) = (count("registers").context(report.to_owned())?, count("bytes smem").unwrap_or(0));
        let resident = resident_blocks(threads, registers, shared);
        let figures = format!("{name}: {registers} registers, {shared} shared bytes, {resident} blocks an SM");
        if shows_figures() {
            eprintln!("{figures}");
        }
        assert!(resident >= 2, "{figures}");
    }
    Ok(())
}

/// An SM of sm_86 has 1,536 threads, 65,536 registers given out 8 to a thread, and 100 KB of shared memory, of which
/// the driver keeps 1 KB for each block.
fn resident_blocks(threads: usize, registers: usize, shared_bytes: usize) -> usize {
    let by_registers = 65_536 / (threads * registers.next_multiple_of(8));
    (1536 / threads).min(by_registers).min((100 << 10) / (shared_bytes + 1024))
}

/// The emulator's log of this process.
pub struct Counters;

const LOG: &str = "log.jsonl";

impl Counters {
    fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Vec<Event>> {
        let before = read_log(LOG.as_ref())?.len();
        work()?;
        Ok(read_log(LOG.as_ref())?.split_off(before))
    }

    pub fn launches_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Vec<KernelRun>> {
        let launch = |event| if let Event::Launch(run) = event { Some(run) } else { None };
        Ok(self.during(work)?.into_iter().filter_map(launch).collect())
    }
}

/// Runs a test alone, with the emulator's counters on.
pub fn counted(name: &str, test: fn(&Counters) -> Result<()>) -> Trial {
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
        let launches = launches(2)? - launches(1)?;
        eprintln!("{architecture}: {launches} launches a layer");
        assert_eq!(launches, expected, "{architecture}");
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
