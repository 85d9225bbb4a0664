//! The checks of the other modules, at the shapes that reach the rest of CUDA's kernels and paths.

use anyhow::{Context, Result};
use trieage::backend::Backend;
use trieage::backend::cuda::{Cuda, Tile};

use super::attention::prefill_then_decode;
use super::head::check_picks;
use super::linear::{check_add_linear, check_swiglu, gate_and_up};
use super::sequences::{Design, Layer, Node, run_of, tree};
use crate::support::backends::cuda;

tests![every_product_matches_in_every_tile, a_split_context_matches_for_grouped_heads];

/// Ends two rows into a tile.
pub const ROWS: usize = 130;

/// Enough slices for every tile to go round its ring of buffers.
const DEPTH: usize = 256;

/// The fewest columns for which this card takes the tile. They end halfway through a tile of 128.
pub fn columns_for(cuda: &Cuda, tile: [usize; 2]) -> Result<usize> {
    let details = cuda.describe().details;
    let multiprocessors = details.iter().find(|(name, _)| *name == "SMs").context("a card has SMs")?.1.parse()?;
    let takes_tile = |&columns: &usize| {
        let taken = Tile::for_product(ROWS.next_power_of_two(), columns, false, multiprocessors);
        [taken.lines, taken.columns] == tile
    };
    (192..20_000).step_by(128).find(takes_tile).with_context(|| format!("no product takes the tile {tile:?}"))
}

fn every_product_matches_in_every_tile() -> Result<()> {
    let cuda = cuda()?;
    for tile in [[64, 8], [64, 64], [128, 64], [128, 128]] {
        let columns = columns_for(&cuda, tile)?;
        check_add_linear(&cuda, columns, DEPTH, &[ROWS])?;
        check_swiglu(&cuda, gate_and_up(columns / 2, DEPTH), &[ROWS])?;
        // Half of the reads score the whole head.
        check_picks(&cuda, columns - 3, 64, 2 * ROWS)?;
        // A third of the heads each for queries, keys and values, as nearly as they divide.
        let heads = columns / 64;
        let key_value = (1..=heads / 3).rfind(|count| heads.is_multiple_of(*count)).context("three heads or more")?;
        let design = Design { key_bias: Some(1.0), ..Design::plain(64, [heads - 2 * key_value, key_value, 64]) };
        prefill_then_decode(&cuda, design, ROWS as u32)?;
    }
    Ok(())
}

fn a_split_context_matches_for_grouped_heads() -> Result<()> {
    let cuda = cuda()?;
    for heads in [[6, 2, 64], [4, 2, 128]] {
        let mut layer = Layer::new(&cuda, Design::plain(64, heads))?;
        let (prefix, _) = layer.prefill(&run_of(0..530), 250)?;
        layer.extend(&mut [(&mut prefix.fork(), &run_of([600]))])?;
        layer.extend(&mut [(&mut prefix.fork(), &tree(1, 40, 30)), (&mut prefix.fork(), &run_of(700..703))])?;
        // A branch from the root sees nothing in the middle of the context, which is the whole of one block's share.
        let from_the_root = Node { token: 800, back: 530 };
        layer.extend(&mut [(&mut prefix.fork(), &[from_the_root])])?;
    }
    Ok(())
}
