//! The pass that finds residuals from the data itself, which is what refinement feeds on.

use faer::MatRef;
use serde::{Deserialize, Serialize};

use super::{Blocks, Merge, add_to};
use crate::error::Result;
use crate::kernels::rows::{dots, subtract};
use crate::kernels::{Isa, Quad, Row, vectorized, zeroed};
use crate::work::Stage;

/// With `r = y - Xw`: for each output, `Xᵀr` and then `rᵀr`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Gradient {
    #[serde(with = "crate::tensor::flat")]
    pub sums: Vec<f64>,
    /// The total weight of the samples.
    pub weight: f64,
}

impl Merge for Gradient {
    fn merge(mut self, other: Self) -> Result<Self> {
        add_to(&mut self.sums, &other.sums);
        self.weight += other.weight;
        Ok(self)
    }
}

impl Gradient {
    pub fn of(blocks: &Blocks, weights: MatRef<f64>) -> Result<Self> {
        let (design, stage) = (blocks.design, Stage::begin("refining", blocks.runs.rows()));
        let (columns, outputs) = weights.shape();
        let quads = columns.div_ceil(4);
        let weight = |column, output| if column < columns { weights[(column, output)] } else { 0.0 };
        let weights: Vec<Quad> =
            (0..outputs * quads).map(|i| std::array::from_fn(|j| weight(i % quads * 4 + j, i / quads))).collect();
        Blocks::share(blocks.runs.rows(), 2 * (outputs + 2) * design.values(), 512, |stretch| {
            let (mut residuals, mut products) = (zeroed::<Row>(outputs), vec![[0.0; 4]; outputs * quads]);
            let (mut squares, mut weight) = (vec![0.0; outputs], 0.0);
            blocks.each(blocks.runs, stretch, &stage, |values, lanes| {
                residuals.copy_from_slice(&values[design.extras..design.dense()]);
                vectorized!(|simd| {
                    for ((residuals, weights), products) in
                        residuals.chunks_mut(3).zip(weights.chunks(3 * quads)).zip(products.chunks_mut(3 * quads))
                    {
                        match residuals {
                            [a, b, c] => regress(simd, values, &design.columns, lanes, [a, b, c], weights, products),
                            [a, b] => regress(simd, values, &design.columns, lanes, [a, b], weights, products),
                            [a, ..] => regress(simd, values, &design.columns, lanes, [a], weights, products),
                            [] => {}
                        }
                    }
                    for (square, row) in
                        squares.iter_mut().chain([&mut weight]).zip(residuals.iter().chain([&values[design.dense()]]))
                    {
                        *square += dots(simd, [row], [row; 4], lanes)[0][0];
                    }
                });
                Ok(())
            })?;
            let sums = products
                .chunks(quads)
                .zip(squares)
                .flat_map(|(products, square)| products.as_flattened()[..columns].iter().copied().chain([square]));
            Ok(Self { sums: sums.collect(), weight })
        })
    }
}

/// Turns `A` targets into residuals, and adds their products with the columns.
#[inline(always)]
fn regress<S: Isa, const A: usize>(
    simd: S,
    values: &[Row],
    columns: &[usize],
    lanes: usize,
    mut residuals: [&mut Row; A],
    weights: &[Quad],
    products: &mut [Quad],
) {
    let quads = columns.len().div_ceil(4);
    let four = |quad: usize| std::array::from_fn(|j| &values[columns[(4 * quad + j).min(columns.len() - 1)]][..]);
    for quad in 0..quads {
        let weights = std::array::from_fn(|a| weights[a * quads + quad]);
        subtract(simd, residuals.each_mut().map(|row| &mut row[..]), &weights, four(quad), lanes);
    }
    for quad in 0..quads {
        let totals = dots(simd, residuals.each_ref().map(|row| &row[..]), four(quad), lanes);
        for a in 0..A {
            products[a * quads + quad] = simd.scale_add(1.0, totals[a], products[a * quads + quad]);
        }
    }
}
