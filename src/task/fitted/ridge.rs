//! Kernel ridge regression, with held-out predictions from the same factorisation.
//!
//! With `K = exp(cos - 1) + λI = L Lᵀ`, the weights are `α = K⁻¹ Y`. Had a group `g` of rows been left out, it would
//! have been predicted as `Y_g - ((K⁻¹)_gg)⁻¹ α_g`. For groups among the last rows, `(K⁻¹)_gg` needs only the inverse
//! of the last block of `L`, so holding out a bounded number of rows costs little however many there are.

use anyhow::{Context, Result};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::solvers::Solve;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, Mat, MatRef, Par};

pub struct Ridge {
    /// `[rows, targets]`
    pub weights: Mat<f32>,
    /// `[held-out rows, targets]`: each row as a fit without its group predicts it.
    pub held_out: Mat<f32>,
}

/// `points` has a unit column for each row of `targets`. The last rows form groups of the sizes in `groups`.
pub fn solve(points: MatRef<f32>, targets: MatRef<f32>, groups: &[usize], lambda: f32) -> Result<Ridge> {
    let (rows, held) = (targets.nrows(), groups.iter().sum::<usize>());
    let mut factor = kernel(points, lambda);
    let mut memory = MemBuffer::new(cholesky_in_place_scratch::<f32>(rows, Par::Seq, Default::default()));
    cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, MemStack::new(&mut memory), Default::default())
        .context("the fit has no stable solution; remove rows that are copies of each other")?;
    let mut weights = targets.to_owned();
    factor.solve_lower_triangular_in_place(weights.as_mut());
    factor.transpose().solve_upper_triangular_in_place(weights.as_mut());

    let first = rows - held;
    let mut inverse = Mat::zeros(held, held);
    invert_lower_triangular(inverse.as_mut(), factor.get(first.., first..), Par::Seq);
    let (mut held_out, mut start) = (targets.get(first.., ..).to_owned(), 0);
    for &size in groups.iter().filter(|&&size| size > 0) {
        let columns = inverse.subcols(start, size);
        let errors = (columns.transpose() * columns).partial_piv_lu().solve(weights.subrows(first + start, size));
        let mut predictions = held_out.subrows_mut(start, size);
        predictions -= errors;
        start += size;
    }
    Ok(Ridge { weights, held_out })
}

/// The lower triangle of `K`. Its constant part, about 1/e, serves as an intercept.
fn kernel(points: MatRef<f32>, lambda: f32) -> Mat<f32> {
    let (rows, whole) = (points.ncols(), BlockStructure::Rectangular);
    let (mut kernel, lower) = (Mat::zeros(rows, rows), BlockStructure::TriangularLower);
    matmul(kernel.as_mut(), lower, Accum::Replace, points.transpose(), whole, points, whole, 1.0, Par::Seq);
    for column in 0..rows {
        let below = &mut kernel.col_as_slice_mut(column)[column..];
        below.iter_mut().for_each(|cosine| *cosine = (*cosine - 1.0).exp());
        below[0] += lambda;
    }
    kernel
}
