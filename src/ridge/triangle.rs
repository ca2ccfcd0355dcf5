//! A triangular factor of the penalised, equilibrated problem, from either Cholesky or QR.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::{Factor, Lower, cholesky};
use crate::error::{Result, require};
use crate::work;

/// A column is exactly dependent when what is left of it is within this of the rounding that the
/// combination of earlier columns leaves. Anything larger would discard digits that high degrees use.
const DEPENDENT: f64 = 2.0 * f64::EPSILON;

/// Only remainders below this are tested for dependence, since a test costs a triangular solve.
const SUSPECT: f64 = 1e-7;

/// `L Lᵀ = S (XᵀX + penalty) S`, where the diagonal `S` gives the right side a unit diagonal.
pub(crate) struct Triangle {
    /// `L`. Any rows under the square belong to the targets.
    lower: Lower,
    /// `S`. It is zero for a column that is left out.
    pub scales: Vec<f64>,
    /// The norm of each target.
    pub sizes: Vec<f64>,
}

fn scales(norms: &[f64], penalty: &[f64]) -> Result<Vec<f64>> {
    require!(
        norms.iter().all(|norm| *norm < 1e150),
        "the features or targets overflow, or are NaN, on this data; scale it to about [-1, 1] or lower p, and check that any Power layer is defined on it"
    );
    Ok(norms
        .iter()
        .zip(penalty)
        .map(|(norm, penalty)| norm.hypot(penalty.sqrt()))
        .map(|norm| if norm > 1e-150 { 1.0 / norm } else { 0.0 })
        .collect())
}

impl Triangle {
    /// Factors a Gram matrix of columns and targets, with `shift` added to the equilibrated diagonal.
    pub fn from_gram(mut gram: Lower, penalty: &[f64], shift: f64) -> Result<Option<Self>> {
        let (columns, norms): (_, Vec<f64>) =
            (penalty.len(), gram.columns(0).map(|(_, column)| column[0].sqrt()).collect());
        let scales = scales(&norms, penalty)?;
        for ((j, column), &scale) in gram.columns(0).zip(&scales) {
            let (square, targets) = column.split_at_mut(columns - j);
            square.iter_mut().zip(&scales[j..]).for_each(|(entry, other)| *entry *= scale * other);
            targets.iter_mut().for_each(|entry| *entry *= scale);
            square[0] = 1.0 + shift;
            work::check_at(j)?;
        }
        let (mut square, _, targets, _) = gram.view_mut().split_at_mut(columns, columns);
        if !cholesky::factorise(square.as_mut())? {
            return Ok(None);
        }
        solve_lower_triangular_in_place(square.as_ref(), targets.transpose_mut(), Par::Seq);
        Ok(Some(Self { lower: gram, scales, sizes: norms[columns..].to_vec() }))
    }

    /// Adds the penalty to a QR factor, and leaves out the columns that are exactly dependent.
    pub fn from_factor(mut factor: Factor, penalty: &[f64]) -> Result<Self> {
        let (columns, size) = (penalty.len(), factor.size());
        let norms = factor.norms();
        let scales = scales(&norms, penalty)?;
        if penalty.iter().any(|&penalty| penalty > 0.0) {
            factor.add_triangle(columns, |row, column| if row == column { penalty[row].sqrt() } else { 0.0 })?;
        }
        let mut lower = Lower::zeros(size, columns);
        // The factor lies by columns and its transpose by rows, so they are copied in tiles.
        for tile in lower.columns(0).collect::<Vec<_>>().chunks_mut(16) {
            for i in tile[0].0..size {
                let scale = scales.get(i).unwrap_or(&1.0);
                for (j, column) in tile.iter_mut().take_while(|(j, _)| *j <= i) {
                    column[i - *j] = factor.get(*j, i) * scale;
                }
            }
            work::check()?;
        }
        let mut triangle = Self { lower, scales, sizes: norms[columns..].to_vec() };
        for column in 0..columns {
            if triangle.is_dependent(column) {
                triangle.leave_out(column);
            }
            work::check()?;
        }
        Ok(triangle)
    }

    fn is_dependent(&self, column: usize) -> bool {
        let remainder = self.lower[(column, column)].abs();
        if remainder > SUSPECT || remainder <= DEPENDENT {
            return remainder <= DEPENDENT;
        }
        let mut combination = self.lower.view().get(column..column + 1, ..column).transpose().to_owned();
        solve_upper_triangular_in_place(
            self.lower.view().get(..column, ..column).transpose(),
            combination.as_mut(),
            Par::Seq,
        );
        remainder <= DEPENDENT * (1.0 + combination.norm_l1())
    }

    /// The column's row of `R` holds real parts of later columns, so it is rotated into their rows.
    fn leave_out(&mut self, column: usize) {
        let mut spare: Vec<f64> = self.lower.view().col(column).iter().copied().collect();
        self.lower.view_mut().get_mut(column.., column).fill(0.0);
        self.lower.view_mut().get_mut(column, ..column).fill(0.0);
        (self.lower.view_mut()[(column, column)], self.scales[column]) = (1.0, 0.0);
        for (j, kept) in self.lower.columns(column + 1) {
            let length = kept[0].hypot(spare[j]);
            if length > 0.0 {
                let (cos, sin) = (kept[0] / length, spare[j] / length);
                for (kept, spare) in kept.iter_mut().zip(&mut spare[j..]) {
                    (*kept, *spare) = (cos * *kept + sin * *spare, cos * *spare - sin * *kept);
                }
            }
        }
    }

    fn square(&self) -> MatRef<'_, f64> {
        self.lower.view().get(..self.scales.len(), ..self.scales.len())
    }

    fn rescale(&self, vectors: MatMut<f64>) {
        vectors
            .col_iter_mut()
            .for_each(|column| column.iter_mut().zip(&self.scales).for_each(|(entry, scale)| *entry *= scale));
    }

    /// The targets' parts along each of the first `columns` directions, a column for each output.
    pub fn projections(&self, columns: usize) -> MatRef<'_, f64> {
        self.lower.view().get(self.scales.len().., ..columns).transpose()
    }

    /// The ridge weights on the first `columns` alone.
    pub fn weights(&self, columns: usize) -> Mat<f64> {
        let mut weights = self.projections(columns).to_owned();
        solve_upper_triangular_in_place(
            self.lower.view().get(..columns, ..columns).transpose(),
            weights.as_mut(),
            Par::Seq,
        );
        self.rescale(weights.as_mut());
        weights
    }

    /// The change of weights that cancels `gradient`, and the squared change in each output's fit.
    pub fn step(&self, gradient: MatRef<f64>) -> (Mat<f64>, Vec<f64>) {
        let mut step = gradient.to_owned();
        self.rescale(step.as_mut());
        solve_lower_triangular_in_place(self.square(), step.as_mut(), Par::Seq);
        let squares = step.col_iter().map(|column| column.squared_norm_l2()).collect();
        solve_upper_triangular_in_place(self.square().transpose(), step.as_mut(), Par::Seq);
        self.rescale(step.as_mut());
        (step, squares)
    }

    /// Estimates of the smallest eigenvalue of `L Lᵀ`, by inverse iteration, and of the largest.
    pub fn spectrum(&self) -> (f64, f64) {
        let (square, size, mut random) = (self.square(), self.scales.len(), fastrand::Rng::with_seed(1));
        let (mut low, mut smallest) = (Mat::from_fn(size, 1, |_, _| random.f64() - 0.5), 1.0);
        for _ in 0..2 {
            solve_lower_triangular_in_place(square, low.as_mut(), Par::Seq);
            low /= low.norm_l2();
            solve_upper_triangular_in_place(square.transpose(), low.as_mut(), Par::Seq);
            smallest = 1.0 / low.squared_norm_l2();
        }
        // A column's norm bounds that of `L` from below, and the early ones carry what the features share.
        let largest = (0..size.min(32)).map(|j| square.get(j.., j).squared_norm_l2()).fold(1.0, f64::max);
        (smallest, largest)
    }

    /// The unpenalised QR factor that has this triangle, and that gives `weights` under `penalty`.
    pub fn factor_through(&self, weights: MatRef<f64>, penalty: &[f64]) -> Result<Factor> {
        let (columns, scales) = (self.scales.len(), &self.scales);
        let mut targets = Mat::from_fn(columns, weights.ncols(), |i, o| scales[i] * penalty[i] * weights[(i, o)]);
        solve_lower_triangular_in_place(self.square(), targets.as_mut(), Par::Seq);
        let units: Vec<f64> = scales.iter().map(|&scale| if scale > 0.0 { 1.0 / scale } else { 0.0 }).collect();
        let unscaled = Mat::from_fn(columns, weights.ncols(), |j, o| units[j] * weights[(j, o)]);
        let (dense, upper) = (BlockStructure::Rectangular, BlockStructure::TriangularUpper);
        matmul(&mut targets, dense, Accum::Add, self.square().transpose(), upper, &unscaled, dense, 1.0, Par::Seq);
        Factor::from_fn(columns + weights.ncols(), |i, j| match (i < columns, j < columns) {
            (_, true) => self.lower[(j, i)] * units[j],
            (true, false) => targets[(i, j - columns)],
            (false, false) => 0.0,
        })
    }

    /// The columns that took part.
    pub fn rank(&self) -> usize {
        self.scales.iter().filter(|&&scale| scale > 0.0).count()
    }

    /// The size of the terms that an output's fitted values are summed from, which sets their rounding.
    pub fn magnitude(&self, weights: MatRef<f64>, output: usize) -> f64 {
        let terms = weights.col(output).iter().zip(&self.scales).filter(|(_, scale)| **scale > 0.0);
        terms.map(|(weight, scale)| (weight / scale).powi(2)).sum::<f64>().sqrt() + self.sizes[output]
    }
}
