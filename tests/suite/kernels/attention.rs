//! The projections into attention, the cache, and attention itself. [`Layer::extend`] checks every pass.

use anyhow::Result;
use trieage::backend::{Backend, PAGE_SLOTS};

use super::rig::ROW_COUNTS;
use super::sequences::{Design, Layer, Node, POISON, Sequence, run_of, tree};

tests![; on_every_backend!(
    matches_for_every_group_and_head_size,
    matches_at_every_row_count,
    matches_at_real_widths,
    keeps_its_precision_under_a_large_key_bias,
    forks_share_a_prefix_and_copy_its_last_page,
    branches_see_only_their_ancestors,
    trees_continue_across_passes,
    matches_over_a_long_context,
    ignores_nan_left_by_other_sequences,
)];

const SMALL: Design = Design::plain(64, [6, 2, 64]);

pub fn prefill_then_decode<B: Backend>(backend: &B, design: Design, rows: u32) -> Result<()> {
    let mut layer = Layer::new(backend, design)?;
    let (mut sequence, _) = layer.prefill(&run_of(0..rows), rows as usize)?;
    for tokens in [500..501, 501..503, 503..508] {
        layer.extend(&mut [(&mut sequence, &run_of(tokens))])?;
    }
    Ok(())
}

fn matches_for_every_group_and_head_size<B: Backend>(backend: &B) -> Result<()> {
    for heads in [[2, 2, 64], [4, 2, 64], [3, 1, 64], [7, 1, 64], [1, 1, 128], [6, 2, 128], [7, 1, 128], [8, 1, 64]] {
        for (key_bias, head_norm) in [(None, false), (Some(1.0), false), (None, true), (Some(1.0), true)] {
            prefill_then_decode(backend, Design { key_bias, head_norm, ..Design::plain(128, heads) }, 29)?;
        }
    }
    Ok(())
}

fn matches_at_every_row_count<B: Backend>(backend: &B) -> Result<()> {
    let design = Design { key_bias: Some(1.0), ..Design::plain(192, [3, 1, 64]) };
    let mut layer = Layer::new(backend, design)?;
    for rows in ROW_COUNTS {
        layer.free_all_pages();
        layer.prefill(&run_of((0..rows as u32).map(|token| token + 1000 * rows as u32)), rows)?;
    }
    Ok(())
}

fn matches_at_real_widths<B: Backend>(backend: &B) -> Result<()> {
    let smollm2_360m = Design::plain(960, [15, 5, 64]);
    let qwen2_500m = Design { key_bias: Some(1.0), ..Design::plain(896, [14, 2, 64]) };
    let qwen3_600m = Design { head_norm: true, ..Design::plain(1024, [16, 8, 128]) };
    prefill_then_decode(backend, smollm2_360m, 65)?;
    prefill_then_decode(backend, qwen2_500m, 33)?;
    prefill_then_decode(backend, qwen3_600m, 17)
}

fn keeps_its_precision_under_a_large_key_bias<B: Backend>(backend: &B) -> Result<()> {
    prefill_then_decode(backend, Design { key_bias: Some(175.0), ..Design::plain(128, [14, 2, 64]) }, 70)
}

fn forks_share_a_prefix_and_copy_its_last_page<B: Backend>(backend: &B) -> Result<()> {
    for prefix_len in [150, 32, 5] {
        let mut layer = Layer::new(backend, SMALL)?;
        let (prefix, _) = layer.prefill(&run_of(0..prefix_len), 64)?;
        let mut forks = vec![prefix.fork(); 9];
        for (pass, lens) in [[1, 25, 2, 17, 1, 1, 40, 5, 9], [1; 9], [3, 1, 16, 1, 2, 7, 1, 1, 4]].iter().enumerate() {
            let first_tokens = (1000 * (pass as u32 + 1)..).step_by(100);
            let runs: Vec<_> = first_tokens.zip(lens).map(|(first, len)| run_of(first..first + len)).collect();
            layer.extend(&mut forks.iter_mut().zip(runs.iter().map(Vec::as_slice)).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

fn branches_see_only_their_ancestors<B: Backend>(backend: &B) -> Result<()> {
    for design in [SMALL, Design::plain(64, [7, 1, 128]), Design::plain(64, [1, 1, 64])] {
        let mut layer = Layer::new(backend, design)?;
        let (prefix, _) = layer.prefill(&run_of(0..37), 37)?;
        let after_a_ticket = [run_of(100..121), tree(1, 12, 30)].concat();
        let only_roots: Vec<_> = (1..20).map(|back| Node { token: 200 + back as u32, back }).collect();
        layer.extend(&mut [
            (&mut prefix.fork(), &tree(2, 130, 30)),
            (&mut prefix.fork(), &run_of(300..303)),
            (&mut prefix.fork(), &after_a_ticket),
            (&mut Sequence::default(), &only_roots),
            (&mut Sequence::default(), &tree(3, 70, 10)),
        ])?;
    }
    Ok(())
}

fn trees_continue_across_passes<B: Backend>(backend: &B) -> Result<()> {
    let mut layer = Layer::new(backend, Design::plain(64, [3, 1, 64]))?;
    layer.prefill(&[run_of(0..20), tree(1, 60, 35)].concat(), 7)?;
    // Its paths are hundreds of entries long.
    layer.prefill(&[run_of(0..200), tree(2, 30, 50), tree(3, 270, 4)].concat(), 190).map(drop)
}

fn matches_over_a_long_context<B: Backend>(backend: &B) -> Result<()> {
    let mut layer = Layer::new(backend, Design { pages: 140, ..Design::plain(64, [1, 1, 64]) })?;
    let (prefix, _) = layer.prefill(&run_of(0..2047), 300)?;
    let mut decoding = prefix.fork();
    for token in 3000..3003 {
        layer.extend(&mut [(&mut decoding, &run_of([token]))])?;
    }
    layer.extend(&mut [(&mut decoding, &run_of([3003])), (&mut prefix.fork(), &tree(1, 20, 30))]).map(drop)
}

fn ignores_nan_left_by_other_sequences<B: Backend>(backend: &B) -> Result<()> {
    let design = Design { pages: 12, ..SMALL };
    let mut layer = Layer::new(backend, design)?;
    layer.prefill(&run_of(vec![POISON; design.pages * PAGE_SLOTS]), 100)?;
    layer.free_all_pages();

    let (prefix, _) = layer.prefill(&run_of(0..19), 9)?;
    let attended = layer.extend(&mut [
        (&mut prefix.fork(), &run_of([50])),
        (&mut prefix.fork(), &run_of([POISON; 3])),
        (&mut prefix.fork(), &tree(1, 18, 30)),
    ])?;
    let poisoned: Vec<_> = (0..attended.len()).filter(|&row| attended[row].iter().any(|v| v.is_nan())).collect();
    assert_eq!(poisoned, [1, 2, 3]);
    Ok(())
}
