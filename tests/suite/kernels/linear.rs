//! The operations that treat each row on its own.

use anyhow::Result;
use half::{bf16, f16};
use trieage::backend::{Backend, Bitmask, Dtype, Extent, Norm, Tensor};

use super::reference::{self, Matrix, Near, assert_near};
use super::rig::{ROW_COUNTS, Rig, chain, read, seeded};

tests![; on_every_backend!(
    embed_looks_up_rows_of_every_dtype,
    rms_norm_matches_the_reference,
    add_linear_matches_at_every_row_count,
    add_linear_matches_at_real_widths,
    swiglu_matches_at_every_row_count,
    swiglu_matches_at_real_widths,
    swiglu_saturates_on_huge_gates,
    gathered_reads_are_normed_by_their_own_count,
)];

/// Fills the line after a batch's last, which no operation may touch.
const UNTOUCHED: f32 = 7.0;

fn then_an_untouched_line(want: &[Near], width: usize) -> Vec<Near> {
    [want, &vec![Near::exact(UNTOUCHED); width]].concat()
}

fn untouched_bf16(len: usize) -> Vec<bf16> {
    vec![bf16::from_f32(UNTOUCHED); len]
}

fn embed_looks_up_rows_of_every_dtype<B: Backend>(backend: &B) -> Result<()> {
    let (rows, columns, tokens) = (131, 192, [130, 0, 63, 64, 17, 17, 128]);
    let values = seeded(1, rows * columns, 2.0);
    let [bf16s, f16s] = [|v| bf16::from_f32(v).to_le_bytes(), |v| f16::from_f32(v).to_le_bytes()]
        .map(|encode| values.iter().copied().flat_map(encode).collect::<Vec<u8>>());
    let through_f16: Vec<f32> = values.iter().map(|&v| f16::from_f32(v).to_f32()).collect();
    let f32s: Vec<u8> = values.iter().flat_map(|v| v.to_le_bytes()).collect();

    let mut rig = Rig::new(backend, tokens.len() + 1, rows)?;
    for (dtype, bytes, held) in
        [(Dtype::Bf16, bf16s, &values), (Dtype::F16, f16s, &through_f16), (Dtype::F32, f32s, &values)]
    {
        for misalignment in [0, 1] {
            let file = [&vec![0; misalignment], &bytes[..]].concat();
            let table = backend.weight(&Tensor { dtype, rows, columns, bytes: &file[misalignment..] })?;
            let mut x = rig.buffer(Extent::Rows, columns, &vec![UNTOUCHED; (tokens.len() + 1) * columns])?;
            rig.run(&chain(tokens), |batch| backend.embed(&mut x, &table, batch))?;

            let rounded = Matrix::rounded(columns, held.iter().copied());
            let want: Vec<_> = tokens.iter().flat_map(|&t| rounded.row(t as usize)).map(|&v| Near::exact(v)).collect();
            let case = format!("{dtype:?} at offset {misalignment}");
            assert_near(&backend.download(&x, tokens.len() + 1)?, &then_an_untouched_line(&want, columns), &case);
        }
    }
    Ok(())
}

fn normed_by_reference(x: &[f32], gains: &[f32], epsilon: f32) -> Vec<Near> {
    let x: Vec<_> = x.iter().copied().map(Near::exact).collect();
    x.chunks(gains.len()).flat_map(|x| reference::rms_norm(x, gains, epsilon)).map(Near::in_bf16).collect()
}

fn rms_norm_matches_the_reference<B: Backend>(backend: &B) -> Result<()> {
    // At the smallest scale epsilon outweighs the mean square, and at 0 it is all there is.
    for (rows, width, scale) in
        [(1, 64, 1.0), (5, 576, 1e-3), (2, 192, 0.0), (33, 896, 3e4), (130, 960, 1.0), (9, 3584, 5.0)]
    {
        let (values, gains, epsilon) = (seeded(1, rows * width, scale), seeded(2, width, 2.0), 1e-5);
        let norm = Norm { gains: backend.vector(&gains)?, epsilon };
        let mut rig = Rig::new(backend, rows + 1, 64)?;
        let x = rig.buffer(Extent::Rows, width, &values)?;
        let mut normed = rig.buffer(Extent::Rows, width, &untouched_bf16((rows + 1) * width))?;
        rig.run(&chain(vec![0; rows]), |batch| backend.rms_norm(&mut normed, &x, &norm, batch))?;

        let want = then_an_untouched_line(&normed_by_reference(&values, &gains, epsilon), width);
        assert_near(&backend.download(&normed, rows + 1)?, &want, &format!("{rows} x {width}"));
    }
    Ok(())
}

/// Runs the first rows of one input, for each of `row_counts`, which end with the largest.
pub fn check_add_linear<B: Backend>(backend: &B, outputs: usize, inputs: usize, row_counts: &[usize]) -> Result<()> {
    let most = row_counts[row_counts.len() - 1];
    let (matrix, values) = (Matrix::weights(1, outputs, inputs), Matrix::inputs(2, most, inputs));
    let residual = seeded(3, most * outputs, 4.0);
    let want: Vec<_> = matrix.times(&values).into_iter().zip(&residual).map(|(y, &x)| y + Near::exact(x)).collect();

    let mut rig = Rig::new(backend, most + 1, 64)?;
    let (weight, input) = (matrix.on(backend)?, rig.buffer(Extent::Rows, inputs, &values.values)?);
    for &rows in row_counts {
        let before = [&residual[..rows * outputs], &vec![UNTOUCHED; outputs]].concat();
        let mut x = rig.buffer(Extent::Rows, outputs, &before)?;
        rig.run(&chain(vec![0; rows]), |batch| backend.add_linear(&mut x, &input, &weight, batch))?;
        let want = then_an_untouched_line(&want[..rows * outputs], outputs);
        assert_near(&backend.download(&x, rows + 1)?, &want, &format!("{rows} rows of {inputs} to {outputs}"));
    }
    Ok(())
}

fn add_linear_matches_at_every_row_count<B: Backend>(backend: &B) -> Result<()> {
    check_add_linear(backend, 64, 64, &ROW_COUNTS)?;
    check_add_linear(backend, 320, 704, &ROW_COUNTS)
}

fn add_linear_matches_at_real_widths<B: Backend>(backend: &B) -> Result<()> {
    check_add_linear(backend, 960, 960, &[1, 5, 130])?;
    check_add_linear(backend, 960, 2560, &[1, 9, 65])?;
    check_add_linear(backend, 896, 4864, &[1, 17])
}

pub fn check_swiglu<B: Backend>(backend: &B, [gate, up]: [Matrix; 2], row_counts: &[usize]) -> Result<()> {
    let (outputs, inputs, most) = (gate.rows(), gate.columns, row_counts[row_counts.len() - 1]);
    let values = Matrix::inputs(3, most, inputs);
    let products = gate.times(&values).into_iter().zip(up.times(&values));
    let want: Vec<_> = products.map(|(gate, up)| (reference::silu(gate) * up).in_bf16()).collect();

    let mut rig = Rig::new(backend, most + 1, 64)?;
    let (gate, up, normed) = (gate.on(backend)?, up.on(backend)?, rig.buffer(Extent::Rows, inputs, &values.values)?);
    for &rows in row_counts {
        let mut gated = rig.buffer(Extent::Rows, outputs, &untouched_bf16((rows + 1) * outputs))?;
        rig.run(&chain(vec![0; rows]), |batch| backend.swiglu(&mut gated, &normed, &gate, &up, batch))?;
        let want = then_an_untouched_line(&want[..rows * outputs], outputs);
        assert_near(&backend.download(&gated, rows + 1)?, &want, &format!("{rows} rows of {inputs} to {outputs}"));
    }
    Ok(())
}

pub fn gate_and_up(outputs: usize, inputs: usize) -> [Matrix; 2] {
    [1, 2].map(|seed| Matrix::weights(seed, outputs, inputs))
}

fn swiglu_matches_at_every_row_count<B: Backend>(backend: &B) -> Result<()> {
    check_swiglu(backend, gate_and_up(64, 64), &ROW_COUNTS)?;
    check_swiglu(backend, gate_and_up(448, 320), &ROW_COUNTS)
}

fn swiglu_matches_at_real_widths<B: Backend>(backend: &B) -> Result<()> {
    check_swiglu(backend, gate_and_up(2560, 960), &[1, 5, 65])?;
    check_swiglu(backend, gate_and_up(4864, 896), &[1, 17])
}

fn swiglu_saturates_on_huge_gates<B: Backend>(backend: &B) -> Result<()> {
    // Gates reach the hundreds on both sides, where an f32 exponential overflows or vanishes.
    let gate = Matrix::rounded(64, seeded(1, 128 * 64, 60.0));
    check_swiglu(backend, [gate, Matrix::weights(2, 128, 64)], &[9])
}

fn gathered_reads_are_normed_by_their_own_count<B: Backend>(backend: &B) -> Result<()> {
    let (width, room) = (192, 12);
    let (values, gains) = (seeded(1, room * width, 1.0), seeded(2, width, 1.0));
    let norm = Norm { gains: backend.vector(&gains)?, epsilon: 1e-6 };
    let mut rig = Rig::new(backend, room, 64)?;
    let mask = backend.add_mask(&mut rig.staged, &Bitmask::new(64, [0]))?;
    for (rows, read_rows) in [(11, &[10, 0, 4][..]), (2, &[1, 1, 0, 1, 0]), (3, &[])] {
        let mut batch = chain(vec![0; rows]);
        batch.reads = read_rows.iter().map(|&row| read(row, mask)).collect();
        let (x, mut gathered) = (rig.buffer(Extent::Rows, width, &values)?, rig.buffer(Extent::Reads, width, &[])?);
        let mut normed = rig.buffer(Extent::Reads, width, &untouched_bf16(room * width))?;
        rig.run(&batch, |batch| {
            backend.gather_reads(&mut gathered, &x, batch)?;
            backend.rms_norm(&mut normed, &gathered, &norm, batch)
        })?;

        let lines: Vec<f32> = read_rows.iter().flat_map(|row| &values[row * width..][..width]).copied().collect();
        assert_eq!(backend.download(&gathered, read_rows.len())?, lines);
        let want = then_an_untouched_line(&normed_by_reference(&lines, &gains, norm.epsilon), width);
        assert_near(&backend.download(&normed, read_rows.len() + 1)?, &want, &format!("reads {read_rows:?}"));
    }
    Ok(())
}
