//! The CPU's row source: it expands samples a block at a time, in cache, and hands them to a pass.

use std::ops::Range;

use super::{Design, Merge};
use crate::error::Result;
use crate::kernels::rows::{expand, multiply};
use crate::kernels::{Row, vectorized, zeroed};
use crate::series::Runs;
use crate::work::{self, Stage};

/// Which of the rows that [`Samples::scan`] yields hold what.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub variables: Vec<usize>,
    /// The extra features, then the targets.
    pub dense: Vec<usize>,
    pub weight: Option<usize>,
}

/// Yields the values that features are made from, with a sample in each lane.
pub(crate) trait Samples: Sync {
    /// Calls `visit` with each block of a stretch of `runs`, and the number of samples in it.
    fn scan(
        &self,
        runs: &Runs,
        stretch: Range<usize>,
        visit: &mut dyn FnMut(&mut [Row], usize) -> Result<()>,
    ) -> Result<()>;
}

pub(crate) struct Blocks<'a> {
    pub design: &'a Design,
    pub layout: &'a Layout,
    pub samples: &'a dyn Samples,
    pub runs: &'a Runs,
}

impl Blocks<'_> {
    /// Calls `visit` with each block's values, scaled by the root of their sample's weight, and the
    /// lanes in use. Lanes are padded to a multiple of 8 with samples of no weight.
    pub fn each(
        &self,
        runs: &Runs,
        stretch: Range<usize>,
        stage: &Stage,
        mut visit: impl FnMut(&[Row], usize) -> Result<()>,
    ) -> Result<()> {
        let (layout, mut values) = (self.layout, zeroed::<Row>(self.design.values()));
        self.samples.scan(runs, stretch, &mut |rows, count| {
            let lanes = count.next_multiple_of(8);
            let (dense, features) = values.split_at_mut(layout.dense.len());
            vectorized!(|simd| {
                match layout.weight {
                    Some(weight) => {
                        features[0].iter_mut().zip(rows[weight]).for_each(|(root, weight)| *root = weight.sqrt())
                    }
                    None => features[0].fill(1.0),
                }
                if count < lanes {
                    features[0][count..lanes].fill(0.0);
                    layout.variables.iter().chain(&layout.dense).for_each(|&row| rows[row][count..lanes].fill(0.0));
                }
                for (value, &row) in dense.iter_mut().zip(&layout.dense) {
                    multiply(simd, &features[0], &rows[row], value, lanes);
                }
                expand(simd, &self.design.monomials, rows, &layout.variables, features, lanes);
            });
            visit(&values, lanes)?;
            stage.advance(count)
        })
    }

    /// Runs `job` on stretches of `rows` and merges the results. A row costs `cost` multiply-adds, and a
    /// stretch is at least `least` rows, so that starting and merging it stay cheap.
    pub fn share<T: Merge>(
        rows: usize,
        cost: usize,
        least: usize,
        job: impl Fn(Range<usize>) -> Result<T> + Sync,
    ) -> Result<T> {
        work::reduce(0..rows, (work::WORTH_SHARING / cost.max(100)).max(2 * least), &job, &T::merge)
    }
}
