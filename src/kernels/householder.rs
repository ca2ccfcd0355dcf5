//! Folds a block of samples into a triangular factor by Householder reflections.
//!
//! Stacked under `R`, the block is zeroed column by column. Reflection `j` touches only row `j` of `R`
//! and the block, so the cost is `2 n²` operations a sample however short the block is. Columns go
//! four to a *panel*, whose reflections are applied together as one tile of dot products and one
//! update. No column is ever skipped for being small: high degrees need those digits.

use super::rows::{dots, subtract};
use super::{Isa, Quad, vectorized};

/// Four columns of `R`, from the first row down to their diagonal, and the same columns of the block.
pub(crate) struct Panel<'a> {
    pub factor: &'a mut [Quad],
    pub block: &'a mut [f64],
}

/// A panel's reflections `I - tau u uᵀ`, where `u` is `pivot` in `R`'s row and a column of the block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reflections {
    pivot: Quad,
    tau: Quad,
    overlap: [Quad; 4],
}

/// A remainder whose squared norm is below this has underflowed, and counts as zero.
const NEGLIGIBLE: f64 = 1e-290;

#[inline(always)]
fn columns(block: &[f64]) -> [&[f64]; 4] {
    let stride = block.len() / 4;
    [block, &block[stride..], &block[2 * stride..], &block[3 * stride..]]
}

#[inline(always)]
fn columns_mut(block: &mut [f64]) -> [&mut [f64]; 4] {
    let stride = block.len() / 4;
    let (left, right) = block.split_at_mut(2 * stride);
    let ((a, b), (c, d)) = (left.split_at_mut(stride), right.split_at_mut(stride));
    [a, b, c, d]
}

impl Panel<'_> {
    /// Applies the reflections of the `done` panels, which come earlier, in order.
    pub fn update(&mut self, done: &[Panel], reflections: &[Reflections], lanes: usize) {
        vectorized!(|simd| {
            for (panel, reflections) in done.iter().zip(reflections) {
                self.reflect(simd, panel, reflections, lanes);
            }
        })
    }

    #[inline(always)]
    fn reflect<S: Isa>(&mut self, simd: S, by: &Panel, reflections: &Reflections, lanes: usize) {
        let (u, ours) = (columns(by.block), columns(self.block));
        let mut amounts = if S::REGISTER_COUNT >= 32 {
            dots(simd, u, ours, lanes)
        } else {
            let ([a, b], [c, d]) = (dots(simd, [u[0], u[1]], ours, lanes), dots(simd, [u[2], u[3]], ours, lanes));
            [a, b, c, d]
        };
        let rows = &mut self.factor[by.factor.len() - 4..][..4];
        for j in 0..4 {
            let mut amount = simd.scale_add(reflections.pivot[j], rows[j], amounts[j]);
            for i in 0..j {
                amount = simd.scale_add(-reflections.overlap[j][i], amounts[i], amount);
            }
            amounts[j] = simd.scale_add(reflections.tau[j], amount, [0.0; 4]);
            rows[j] = simd.scale_add(-reflections.pivot[j], amounts[j], rows[j]);
        }
        let (weights, [a, b, c, d]) = (simd.transposed(amounts), columns_mut(self.block));
        if S::REGISTER_COUNT >= 32 {
            subtract(simd, [a, b, c, d], &weights, u, lanes);
        } else {
            subtract(simd, [a, b], &[weights[0], weights[1]], u, lanes);
            subtract(simd, [c, d], &[weights[2], weights[3]], u, lanes);
        }
    }

    /// Finds the reflections that zero this panel's block, and leaves their vectors in its place.
    pub fn triangulate(&mut self, lanes: usize) -> Reflections {
        let mut found = Reflections::default();
        let (diagonal, stride) = (self.factor.len() - 4, self.block.len() / 4);
        vectorized!(|simd| {
            for j in 0..4 {
                let all = columns(self.block);
                let [overlap] = dots(simd, [all[j]], all, lanes);
                if overlap[j] < NEGLIGIBLE {
                    continue;
                }
                let row = &mut self.factor[diagonal + j];
                let length = -(row[j] * row[j] + overlap[j]).sqrt().copysign(row[j]);
                let pivot = row[j] - length;
                let tau = -1.0 / (length * pivot);
                (found.pivot[j], found.tau[j], found.overlap[j], row[j]) = (pivot, tau, overlap, length);
                let (u, later) = self.block[j * stride..].split_at_mut(stride);
                for (c, column) in (j + 1..4).zip(later.chunks_exact_mut(stride)) {
                    let amount = tau * (pivot * row[c] + overlap[c]);
                    row[c] -= pivot * amount;
                    column[..lanes].iter_mut().zip(&u[..lanes]).for_each(|(value, u)| *value -= amount * u);
                }
            }
        });
        found
    }
}
