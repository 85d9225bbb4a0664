//! What can be counted of speed without a card: how the kernels use global and shared memory.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cuda_emulator::{KernelRun, Loads};
use trieage::backend::PAGE_SLOTS;
use trieage::backend::cuda::weight_bytes;
use trieage::model::{Config, RandomWeights, Recipe};

use super::counts::{Counters, counted};
use super::{LIMITS, PAGES, REPLAY, Rig, VOCABULARY};

tests![; vec![
    counted("each_weight_is_read_once_up_to_64_rows", |counters| count_weight_reads(counters, None)),
    counted("each_quantised_weight_is_read_once_up_to_64_rows", |it| count_weight_reads(it, Some(Recipe::Q4KM))),
    counted("every_form_has_coalesced_loads_and_no_bank_conflicts", count_every_form),
]];

/// All but the last unpack.
const TILES: [&str; 5] = ["16x8", "64x8", "64x64", "128x64", "128x128"];

fn weights_of(config: &Config, recipe: Option<Recipe>) -> RandomWeights {
    recipe.map_or(RandomWeights::new(1), |recipe| RandomWeights::new(1).quantised(recipe, config))
}

fn tile_of(run: &KernelRun) -> Option<&'static str> {
    TILES.into_iter().find(|&tile| run.kernel.split('_').any(|part| part == tile))
}

/// A launch's loads from allocations of these sizes.
fn loads_from(run: &KernelRun, sizes: &[usize]) -> Vec<Loads> {
    let loads = &run.traffic.as_ref().expect("traffic was asked for").loads;
    loads.iter().filter(|loads| sizes.contains(&loads.allocation_bytes)).cloned().collect()
}

/// What each of the model's matrices takes on the device.
fn matrix_sizes(config: &Config, weights: &RandomWeights) -> Vec<usize> {
    let matrices = config.slots().into_iter().filter(|slot| slot.rows > 1);
    matrices.map(|slot| weight_bytes(slot.held_as(weights), slot.rows, slot.columns)).collect()
}

/// Returns their bytes.
fn assert_coalesced(loads: &[Loads], is_quantised: bool, case: &str) -> usize {
    let total = |part: fn(&Loads) -> usize| loads.iter().map(part).sum::<usize>() as f64;
    let bytes = total(|loads| loads.bytes);
    let (wide, used) = (total(|loads| loads.wide_bytes) / bytes, bytes / total(|loads| 32 * loads.sectors));
    let figures = format!("{case}: {wide:.3} of the bytes come 16 to a lane, and fill {used:.3} of their sectors");
    eprintln!("{figures}");
    // Scales and high bits come 4 or 8 bytes to a lane, and the K types' factors fill half a sector.
    let (least_wide, least_used) = if is_quantised { (0.7, 0.95) } else { (1.0, 1.0) };
    assert!(wide >= least_wide && used >= least_used, "{figures}");
    bytes as usize
}

/// Two layers of Qwen2.5-0.5B, because the last runs its MLP only for the rows that are read.
fn count_weight_reads(counters: &Counters, recipe: Option<Recipe>) -> Result<()> {
    let config = Config { layers: 2, vocabulary: VOCABULARY, ..Config::shape("qwen2.5-0.5b")? };
    let weights = weights_of(&config, recipe);
    let (mut rig, sizes) = (Rig::of(&config, &weights)?, matrix_sizes(&config, &weights));
    for rows in [8, 64] {
        let batch = rig.batch(1, &[rows], 0, false);
        let launches = counters.launches_during(|| rig.run(&batch, REPLAY))?;
        let products = launches.iter().filter(|run| tile_of(run).is_some());
        let loads: Vec<_> = products.flat_map(|run| loads_from(run, &sizes)).collect();
        let case = format!("{} weights, {rows} rows", recipe.map_or("bf16".into(), |recipe| recipe.to_string()));
        let reads = assert_coalesced(&loads, recipe.is_some(), &case) as f64 / sizes.iter().sum::<usize>() as f64;
        eprintln!("{case}: each is read {reads:.3} times");
        // A K type's factors are read with both of their stretches, and padding is not read.
        let allowed = if recipe.is_some() { 0.999..=1.03 } else { 1.0..=1.0 };
        assert!(allowed.contains(&reads), "{case}: each is read {reads} times");
    }
    Ok(())
}

/// The sizes of what inner loops read: weights, bf16 activations and the cache.
fn operand_sizes(config: &Config, weights: &RandomWeights) -> Vec<usize> {
    let widths = [config.hidden, config.heads.query_width(), config.intermediate];
    let activations = widths.into_iter().flat_map(|width| [LIMITS.rows * width, LIMITS.reads * width]);
    let cache = config.layers * 2 * PAGES * PAGE_SLOTS * config.heads.key_value_width();
    activations.chain([cache]).map(|numbers| 2 * numbers).chain(matrix_sizes(config, weights)).collect()
}

fn count_every_form(counters: &Counters) -> Result<()> {
    let mut forms = BTreeMap::<_, Vec<Loads>>::new();
    for (shape, recipe, row_counts) in [
        ("qwen2.5-0.5b", None, &[16, 64, 128, 256][..]),
        ("qwen3-0.6b", None, &[16]),
        ("qwen2.5-0.5b", Some(Recipe::Q5KM), &[16, 64, 128]),
    ] {
        let config =
            Config { layers: 2, hidden: 256, intermediate: 2048, vocabulary: VOCABULARY, ..Config::shape(shape)? };
        let weights = weights_of(&config, recipe);
        let (mut rig, sizes) = (Rig::of(&config, &weights)?, operand_sizes(&config, &weights));
        for &rows in row_counts {
            let batch = rig.batch(1, &[rows], 1, false);
            for run in counters.launches_during(|| rig.run(&batch, REPLAY))? {
                assert_eq!(run.traffic.as_ref().map(|traffic| traffic.bank_conflicts), Some(0), "{run:?}");
                let form = tile_of(&run).unwrap_or(&run.kernel).to_owned();
                forms.entry((form, recipe.is_some())).or_default().extend(loads_from(&run, &sizes));
            }
        }
    }
    let plain = TILES.into_iter().chain(["attend_64", "attend_128", "embed", "pick_allowed_rows"]);
    for (form, is_quantised) in plain.map(|form| (form, false)).chain(TILES[..4].iter().map(|&tile| (tile, true))) {
        let case = format!("{form}{}", if is_quantised { ", quantised" } else { "" });
        let loads = forms.get(&(form.into(), is_quantised)).with_context(|| format!("no pass used {case}"))?;
        assert_coalesced(loads, is_quantised, &case);
    }
    Ok(())
}
