//! CUDA rounds a quantised weight to bf16 and changes nothing else, so each product must give the very bits that it
//! gives on a bf16 copy of the matrix. The other modules check those against the reference.

use anyhow::Result;
use half::bf16;
use trieage::backend::Dtype::{self, Bf16, Q4_0, Q4K, Q5_0, Q5K, Q6K, Q8_0};
use trieage::backend::cuda::{Cuda, weight_bytes};
use trieage::backend::{Backend, CacheShape, Extent, Heads, PAGE_SLOTS, Projection, Qkv};

use super::blocks::Quantised;
use super::cuda::{ROWS, columns_for};
use super::reference::Matrix;
use super::rig::{Rig, chain, seeded};
use crate::support::backends::cuda;

tests![
    every_type_gives_the_bits_of_its_bf16_copy_in_every_tile,
    unlike_gates_and_ups_give_the_bits_of_their_bf16_copies,
    unlike_queries_keys_and_values_give_the_bits_of_their_bf16_copies,
    weights_take_little_more_than_in_their_file,
];

type Weight = <Cuda as Backend>::Weight;

/// The rows and columns that reach each tile which unpacks.
fn sizes(cuda: &Cuda) -> Result<Vec<[usize; 2]>> {
    let of_tile = |tile| Ok([ROWS, columns_for(cuda, tile)?]);
    [Ok([3, 192])].into_iter().chain([[64, 8], [64, 64], [128, 64]].map(of_tile)).collect()
}

/// `operation` takes matrices of these types and numbers of rows.
fn assert_same_bits<const N: usize>(
    cuda: &Cuda,
    matrices: [(Dtype, usize); N],
    depth: usize,
    mut operation: impl FnMut([Weight; N]) -> Result<Vec<f32>>,
) -> Result<()> {
    let (mut packed, mut copies) = (Vec::new(), Vec::new());
    for (seed, (dtype, rows)) in (0..).zip(matrices) {
        let matrix = Quantised::weights(dtype, seed, rows, depth);
        packed.push(matrix.on(cuda)?);
        copies.push(Matrix::rounded(depth, matrix.values).on(cuda)?);
    }
    let [got, want] = [packed, copies].map(|mut weights| operation(std::array::from_fn(|_| weights.remove(0))));
    let (got, want) = (got?, want?);
    assert!(got == want && want.iter().any(|&value| value != 0.0), "{matrices:?}, {depth} deep");
    Ok(())
}

fn every_type_gives_the_bits_of_its_bf16_copy_in_every_tile() -> Result<()> {
    let cuda = cuda()?;
    for [rows, columns] in sizes(&cuda)? {
        for dtype in Dtype::QUANTISED {
            // The streamed forms go round twice, and small blocks end halfway through a stretch.
            let depth = if columns == 192 { 1280 } else { 256 } + if dtype.block_weights() == 32 { 64 } else { 0 };
            let mut rig = Rig::new(&cuda, rows, 64)?;
            let input = rig.buffer(Extent::Rows, depth, &Matrix::inputs(9, rows, depth).values)?;
            assert_same_bits(&cuda, [(dtype, columns)], depth, |[weight]| {
                let mut x = rig.buffer(Extent::Rows, columns, &vec![0.0; rows * columns])?;
                rig.run(&chain(vec![0; rows]), |batch| cuda.add_linear(&mut x, &input, &weight, batch))?;
                cuda.download(&x, rows)
            })?;
        }
    }
    Ok(())
}

fn unlike_gates_and_ups_give_the_bits_of_their_bf16_copies() -> Result<()> {
    let (cuda, depth) = (cuda()?, 512);
    for [rows, columns] in sizes(&cuda)? {
        let mut rig = Rig::new(&cuda, rows, 64)?;
        let normed = rig.buffer(Extent::Rows, depth, &Matrix::inputs(9, rows, depth).values)?;
        for types in [[Q6K, Q4_0], [Bf16, Q5K]] {
            assert_same_bits(&cuda, types.map(|dtype| (dtype, columns / 2)), depth, |[gate, up]| {
                let mut gated = rig.buffer(Extent::Rows, columns / 2, &[])?;
                rig.run(&chain(vec![0; rows]), |batch| cuda.swiglu(&mut gated, &normed, &gate, &up, batch))?;
                Ok(cuda.download(&gated, rows)?.into_iter().map(bf16::to_f32).collect())
            })?;
        }
    }
    Ok(())
}

fn unlike_queries_keys_and_values_give_the_bits_of_their_bf16_copies() -> Result<()> {
    let (cuda, depth) = (cuda()?, 256);
    for [rows, columns] in sizes(&cuda)? {
        let heads = Heads { query: columns / 64 - 2, key_value: 1, size: 64 };
        let (mut rig, rope) = (Rig::new(&cuda, rows, 64)?, cuda.vector(&seeded(8, rows * heads.size, 1.0))?);
        let normed = rig.buffer(Extent::Rows, depth, &Matrix::inputs(9, rows, depth).values)?;
        for [query, key, value] in [[Q4K, Q8_0, Q6K], [Bf16, Bf16, Q5_0]] {
            assert_same_bits(&cuda, [(query, heads.query_width()), (key, 64), (value, 64)], depth, |weights| {
                let [query, key, value] = weights.map(|weight| Projection { weight, bias: None, head_norm: None });
                let qkv = Qkv { query, key, value };
                let mut cache = cuda.cache(&CacheShape { layers: 1, heads, pages: rows.div_ceil(PAGE_SLOTS) })?;
                let mut queries = rig.buffer(Extent::Rows, heads.query_width(), &[])?;
                let mut attended = rig.buffer(Extent::Rows, heads.query_width(), &[])?;
                rig.run(&chain(vec![0; rows]), |batch| {
                    cuda.project_qkv(&mut queries, &mut cache, 0, &normed, &qkv, &rope, batch)?;
                    cuda.attend(&mut attended, &queries, &cache, 0, batch)
                })?;
                Ok(cuda.download(&attended, rows)?.into_iter().map(bf16::to_f32).collect())
            })?;
        }
    }
    Ok(())
}

fn weights_take_little_more_than_in_their_file() -> Result<()> {
    let (rows, columns) = (512, 3584);
    for dtype in Dtype::QUANTISED {
        let (in_file, on_card) = (dtype.bytes(rows * columns), weight_bytes(dtype, rows, columns));
        assert!((in_file..=in_file * 103 / 100).contains(&on_card), "{dtype}: {on_card} bytes for {in_file}");
    }
    Ok(())
}
