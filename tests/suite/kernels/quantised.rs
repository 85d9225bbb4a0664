//! The operations that read a matrix, on every quantised type.

use anyhow::Result;
use half::bf16;
use trieage::backend::cpu::Cpu;
use trieage::backend::{Backend, Dtype, Extent, Pick, Read, Scoring, Tensor};

use super::blocks::{Quantised, weight_error};
use super::cpu::with_threads;
use super::head::{FORMS, masks};
use super::reference::{self, Matrix, Near, assert_near};
use super::rig::{Rig, chain, read, seeded};

tests![
    the_host_unpacks_every_type;
    on_every_backend!(
        embed_unpacks_rows,
        add_linear_matches_for_every_type,
        swiglu_matches_for_unlike_types,
        the_head_scores_every_type,
    ),
    on_every_cpu_path!(
        inputs_are_rounded_to_the_nearest_step,
        extreme_codes_do_not_overflow,
        an_input_that_is_not_finite_spoils_its_row_alone,
        products_give_the_same_bits_in_any_batch_on_any_threads,
        both_scorings_give_the_same_bits,
    )
];

/// More than two chunks of 256, and for the small blocks not a whole number of them.
fn width(dtype: Dtype) -> usize {
    if dtype.block_weights() == 256 { 768 } else { 576 }
}

fn the_host_unpacks_every_type() -> Result<()> {
    for dtype in Dtype::QUANTISED {
        let Quantised { columns, bytes, values, .. } = Quantised::weights(dtype, 1, 40, width(dtype));
        assert!(Tensor { dtype, rows: 40, columns, bytes: &bytes }.to_f32() == values, "{dtype}");
        let variance = values.iter().map(|value| value * value).sum::<f32>() / 40.0 / 3.0;
        assert!((0.8..1.4).contains(&variance), "random {dtype} weights have {variance} of the variance asked for");
    }
    Ok(())
}

fn embed_unpacks_rows<B: Backend>(backend: &B) -> Result<()> {
    let (rows, tokens, error) = (131, [130, 0, 63, 64, 17, 17, 128], weight_error(backend));
    let mut rig = Rig::new(backend, tokens.len(), rows)?;
    for dtype in Dtype::QUANTISED {
        let matrix = Quantised::weights(dtype, 1, rows, width(dtype));
        let (table, mut x) = (matrix.on(backend)?, rig.buffer(Extent::Rows, matrix.columns, &[])?);
        rig.run(&chain(tokens), |batch| backend.embed(&mut x, &table, batch))?;
        let want = tokens.iter().flat_map(|&token| matrix.row(token as usize)).map(|&value| f64::from(value));
        let want: Vec<_> = want.map(|value| Near { value, error: error * value.abs() }).collect();
        assert_near(&backend.download(&x, tokens.len())?, &want, &dtype.to_string());
    }
    Ok(())
}

/// `matrix · input`, for `rows` rows of the input at a time.
fn product<B: Backend>(backend: &B, matrix: &Quantised, input: &Matrix, rows: usize) -> Result<Vec<f32>> {
    let (weight, mut rig, mut all) = (matrix.on(backend)?, Rig::new(backend, rows, 64)?, Vec::new());
    for values in input.values.chunks(rows * matrix.columns) {
        let (input, rows) = (rig.buffer(Extent::Rows, matrix.columns, values)?, values.len() / matrix.columns);
        let mut x = rig.buffer(Extent::Rows, matrix.rows(), &vec![0.0; rows * matrix.rows()])?;
        rig.run(&chain(vec![0; rows]), |batch| backend.add_linear(&mut x, &input, &weight, batch))?;
        all.extend(backend.download(&x, rows)?);
    }
    Ok(all)
}

fn add_linear_matches_for_every_type<B: Backend>(backend: &B) -> Result<()> {
    for dtype in Dtype::QUANTISED {
        let matrix = Quantised::weights(dtype, 1, 128, width(dtype));
        for rows in [1, 2, 3, 4, 5, 6, 17, 130] {
            let input = Matrix::whole_inputs(2, rows, matrix.columns);
            let want = matrix.times(&input, weight_error(backend));
            assert_near(&product(backend, &matrix, &input, rows)?, &want, &format!("{rows} rows of {dtype}"));
        }
    }
    Ok(())
}

fn swiglu_matches_for_unlike_types<B: Backend>(backend: &B) -> Result<()> {
    use Dtype::*;
    let (outputs, inputs, error) = (192, 512, weight_error(backend));
    for (types, rows) in [([Q4K, Q4K], 40), ([Q5K, Q6K], 1), ([Q8_0, Q4_0], 9), ([Bf16, Q5_0], 3), ([Q6K, Bf16], 20)] {
        let [gate, up] = [0, 1].map(|index| Quantised::weights(types[index], index as u64, outputs, inputs));
        let values = Matrix::whole_inputs(3, rows, inputs);
        let products = gate.times(&values, error).into_iter().zip(up.times(&values, error));
        let want: Vec<_> = products.map(|(gate, up)| (reference::silu(gate) * up).in_bf16()).collect();

        let (mut rig, gate, up) = (Rig::new(backend, rows, 64)?, gate.on(backend)?, up.on(backend)?);
        let normed = rig.buffer(Extent::Rows, inputs, &values.values)?;
        let mut gated = rig.buffer(Extent::Rows, outputs, &[])?;
        rig.run(&chain(vec![0; rows]), |batch| backend.swiglu(&mut gated, &normed, &gate, &up, batch))?;
        assert_near(&backend.download(&gated, rows)?, &want, &format!("{rows} rows of {types:?}"));
    }
    Ok(())
}

/// One read for each of [`masks`], in one of the [`FORMS`].
fn picks<B: Backend>(
    backend: &B,
    head: &Quantised,
    normed: &Matrix,
    (scoring, with_scores): (Scoring, bool),
) -> Result<Vec<Pick>> {
    let (mut rig, mut batch) = (Rig::new(backend, normed.rows(), head.rows())?, chain([0]));
    for mask in masks(head.rows()) {
        batch.reads.push(Read { scoring, with_scores, ..read(0, backend.add_mask(&mut rig.staged, &mask)?) });
    }
    let (weight, normed) = (head.on(backend)?, rig.buffer(Extent::Reads, head.columns, &normed.values)?);
    Ok(rig.run(&batch, |batch| backend.pick(&normed, &weight, batch))?.picks)
}

fn the_head_scores_every_type<B: Backend>(backend: &B) -> Result<()> {
    let (vocabulary, masks) = (203, masks(203));
    for dtype in Dtype::QUANTISED {
        let head = Quantised::weights(dtype, 1, vocabulary, width(dtype));
        let normed = Matrix::whole_inputs(2, masks.len(), head.columns);
        let all_scores = head.times(&normed, weight_error(backend));
        for form in FORMS {
            let (picks, case) = (picks(backend, &head, &normed, form)?, format!("{dtype} as {form:?}"));
            assert_eq!(picks.len(), masks.len());
            for ((pick, mask), scores) in picks.iter().zip(&masks).zip(all_scores.chunks(vocabulary)) {
                let allowed: Vec<_> = mask.ids().map(|id| scores[id as usize]).collect();
                let (id, picked) = (pick.id?, scores[pick.id? as usize]);
                let beaten = allowed.iter().any(|other| other.value - other.error > picked.value + picked.error);
                assert!(mask.allows(id) && !beaten, "{case}: {id} is not the best allowed id");
                assert_near(&pick.scores, if form.1 { &allowed } else { &[] }, &case);
            }
        }
    }
    Ok(())
}

fn inputs_are_rounded_to_the_nearest_step(cpu: &Cpu) -> Result<()> {
    // One input in each 32 is far larger than the rest, and the runs of 32 differ in size; one is all zeros.
    let size = |index: usize| (index / 32 % 5) as f32 * if index % 32 == 9 { 30.0 } else { 1.0 };
    let input = Matrix::rounded(512, seeded(2, 7 * 512, 1.0).into_iter().enumerate().map(|(i, value)| value * size(i)));
    let rounded = input.values.chunks(32).flat_map(|run| {
        let largest = run.iter().map(|value| value.to_f32().abs()).fold(1e-20, f32::max);
        let nearest = move |value: &bf16| f64::from((value.to_f32() * (127.0 / largest)).round_ties_even());
        run.iter().map(move |value| nearest(value) * f64::from(largest) / 127.0)
    });
    let rounded: Vec<f64> = rounded.collect();
    for dtype in Dtype::QUANTISED {
        let matrix = Quantised::weights(dtype, 1, 64, 512);
        let weights: Vec<f64> = matrix.values.iter().copied().map(f64::from).collect();
        let want = rounded.chunks(512).flat_map(|input| weights.chunks(512).map(|row| reference::dot(row, input)));
        assert_near(&product(cpu, &matrix, &input, 7)?, &want.collect::<Vec<_>>(), &dtype.to_string());
    }
    Ok(())
}

fn extreme_codes_do_not_overflow(cpu: &Cpu) -> Result<()> {
    let input = Matrix::rounded(256, [127.0, -127.0].into_iter().flat_map(|value| [value; 256]));
    for (dtype, byte) in Dtype::QUANTISED.into_iter().flat_map(|dtype| [0x00, 0x7f, 0x80, 0xff].map(|b| (dtype, b))) {
        let mut block = vec![byte; dtype.block_bytes()];
        let scales = if dtype == Dtype::Q6K { 208..210 } else { 0..if dtype.format().has_mins { 4 } else { 2 } };
        block[scales].fill(0x20);
        let matrix = Quantised::from_bytes(dtype, 256, block.repeat(64 * 256 / dtype.block_weights()));
        assert_near(&product(cpu, &matrix, &input, 2)?, &matrix.times(&input, 0.0), &format!("{dtype} of {byte:#x}"));
    }
    Ok(())
}

fn an_input_that_is_not_finite_spoils_its_row_alone(cpu: &Cpu) -> Result<()> {
    let mut input = Matrix::inputs(2, 4, 256);
    (input.values[256 + 70], input.values[3 * 256]) = (bf16::NAN, bf16::NEG_INFINITY);
    let sums = product(cpu, &Quantised::weights(Dtype::Q4K, 1, 64, 256), &input, 4)?;
    let finite: Vec<_> = sums.chunks(64).map(|row| row.iter().filter(|sum| sum.is_finite()).count()).collect();
    assert_eq!(finite, [64, 0, 64, 0]);
    Ok(())
}

fn products_give_the_same_bits_in_any_batch_on_any_threads(cpu: &Cpu) -> Result<()> {
    for dtype in Dtype::QUANTISED {
        let (matrix, input) = (Quantised::weights(dtype, 1, 192, width(dtype)), Matrix::inputs(2, 130, width(dtype)));
        let alone = product(&with_threads(cpu, 1)?, &matrix, &input, 1)?;
        for (rows, threads) in [(2, 2), (5, 1), (9, 3), (64, 7), (130, 2)] {
            let together = product(&with_threads(cpu, threads)?, &matrix, &input, rows)?;
            assert!(together == alone, "{rows} rows of {dtype} on {threads} threads");
        }
    }
    Ok(())
}

fn both_scorings_give_the_same_bits(cpu: &Cpu) -> Result<()> {
    for dtype in Dtype::QUANTISED {
        let (head, normed) = (Quantised::weights(dtype, 1, 331, width(dtype)), Matrix::inputs(2, 7, width(dtype)));
        let [allowed_rows, whole_head] =
            [Scoring::AllowedRows, Scoring::WholeHead].map(|scoring| picks(cpu, &head, &normed, (scoring, true)));
        assert!(allowed_rows? == whole_head?, "{dtype}");
    }
    Ok(())
}
