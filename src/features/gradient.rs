//! The feature map's backward pass. It only multiplies and adds, so inputs of zero are no special case.

use ndarray::{Array3, s};

use super::NgReservoir;
use crate::error::{Result, require};
use crate::kernels::rows::{expand, transpose};
use crate::kernels::{Isa, vectorized, zeroed};
use crate::monomials::Monomials;
use crate::series::{Batch, Series};
use crate::{memory, work};

/// Rows taken at a time. Short, since every feature and its gradient are held for them.
const LANES: usize = 32;
type Lanes = [f64; LANES];

/// Rows that one thread takes at a time.
const LEAF: usize = 64 * LANES;

impl NgReservoir {
    /// The gradient of a loss with respect to `series`, given its gradient with respect to the features.
    ///
    /// `series` starts with the `warmup_length` rows of the delay buffer, so it is that much longer
    /// than `upstream`. The result has the shape of `series`.
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// // The features are x and x², so their sum has the slope 1 + 2x.
    /// let layer = ngrc::NgReservoir::builder(1).k(1).constant(false).build()?;
    /// assert_eq!(layer.backward(&array![[3.0]], &array![[1.0, 1.0]])?, array![[[7.0]]]);
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn backward<'a>(&self, series: impl Into<Batch<'a>>, upstream: impl Into<Batch<'a>>) -> Result<Array3<f64>> {
        let (series, upstream, channels, memory) =
            (series.into(), upstream.into(), self.input_dim(), self.warmup_length());
        series.check_shape(&"series", series.len(), channels)?;
        upstream.check_shape(&"upstream", series.len(), self.feature_dim())?;
        let (length, rows) = (series.common_rows(&"series")?, upstream.common_rows(&"upstream")?);
        require!(
            length == rows + memory,
            "series has {length} rows, but upstream's {rows} need {memory} more than that before them"
        );
        let monomials = self.monomials()?;
        let values = (series.len() * length) as f64 * (self.variables() + channels) as f64
            + (4 * LANES * monomials.len()) as f64;
        memory::afford(values, || format!("the gradient of {} features", self.feature_dim()))?;

        let mut by_tap = Array3::zeros((series.len(), rows, self.variables()));
        let mut pieces = Vec::new();
        for (index, out) in by_tap.outer_iter_mut().enumerate() {
            let chunks = out.into_slice().unwrap_or_default().chunks_mut(LEAF * self.variables());
            pieces.extend(chunks.enumerate().map(|(leaf, out)| (index, leaf * LEAF, out)));
        }
        work::map(pieces, 16 * series.len() * rows * monomials.len(), |(index, first, out)| {
            self.tap_gradients(monomials, series.0[index], upstream.0[index], first, out);
            work::check()
        })?;
        let mut gradient = Array3::zeros((series.len(), length, channels));
        for (tap, lag) in self.lags().iter().enumerate() {
            let by_tap = by_tap.slice(s![.., .., tap * channels..(tap + 1) * channels]);
            for channel in 0..channels {
                gradient
                    .slice_mut(s![.., memory - lag..length - lag, channel])
                    .scaled_add(1.0, &by_tap.slice(s![.., .., channel]));
            }
        }
        Ok(gradient)
    }

    /// Writes the gradient with respect to each variable, for the rows from `first` on.
    fn tap_gradients(&self, monomials: &Monomials, series: Series, upstream: Series, first: usize, out: &mut [f64]) {
        let variables: Vec<usize> = (0..self.variables()).collect();
        let [mut x, mut slopes] = [(); 2].map(|()| zeroed::<Lanes>(variables.len()));
        let [mut features, mut adjoints] = [(); 2].map(|()| zeroed::<Lanes>(monomials.len()));
        let mut given = zeroed::<Lanes>(self.feature_dim());
        let columns: Vec<usize> = self.columns().collect();
        features[0] = [1.0; LANES];
        for (block, out) in out.chunks_mut(LANES * variables.len()).enumerate() {
            let (start, count) = (first + block * LANES, out.len() / variables.len());
            vectorized!(|simd| {
                for (lag, x) in self.lags().iter().zip(x.chunks_mut(self.input_dim())) {
                    let start = start + self.warmup_length() - lag;
                    series.slice(start..start + count).to_lanes(x, 0);
                }
                upstream.slice(start..start + count).to_lanes(&mut given, 0);
                expand(simd, monomials, &x, &variables, &mut features, LANES);
                adjoints.fill([0.0; LANES]);
                columns.iter().zip(given.iter()).for_each(|(&monomial, given)| adjoints[monomial] = *given);
                sweep_back(simd, monomials, &x, &features, &mut adjoints, &mut slopes);
            });
            transpose(&slopes, &variables, out.chunks_mut(variables.len()));
        }
    }
}

/// Each monomial is its parent times a variable, and hands its adjoint on to both.
#[inline(always)]
fn sweep_back(
    _: impl Isa,
    monomials: &Monomials,
    x: &[Lanes],
    features: &[Lanes],
    adjoints: &mut [Lanes],
    slopes: &mut [Lanes],
) {
    slopes.fill([0.0; LANES]);
    for (monomial, term) in monomials.terms.iter().enumerate().skip(1).rev() {
        let (adjoint, parent, last) = (adjoints[monomial], term.parent as usize, term.last as usize);
        for lane in 0..LANES {
            slopes[last][lane] += adjoint[lane] * features[parent][lane];
            adjoints[parent][lane] += adjoint[lane] * x[last][lane];
        }
    }
}
