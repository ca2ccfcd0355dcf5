//! The NG-RC feature map: delay taps and their monomials.

mod gradient;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, figure, require};
use crate::monomials::{self, Monomials};
use crate::{memory, work};

const MAX_DEGREE: usize = 100;
const MAX_LAG: usize = 100_000_000;
const MAX_VARIABLES: usize = 1_000_000;
/// Index tables are `u32`.
const MAX_MONOMIALS: f64 = 2e9;

/// The settings of an [`NgReservoir`], checked by [`build`](Self::build).
///
/// ```
/// let layer = ngrc::NgReservoir::builder(1).taps([0, 17]).degrees([3]).constant(false).build()?;
/// assert_eq!((layer.feature_dim(), layer.warmup_length()), (6, 17));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct NgBuilder {
    pub(crate) input_dim: usize,
    pub(crate) k: usize,
    pub(crate) s: usize,
    pub(crate) p: usize,
    pub(crate) cumulative: bool,
    pub(crate) include_constant: bool,
    pub(crate) include_linear: bool,
    pub(crate) taps: Option<Vec<usize>>,
    pub(crate) degrees: Option<Vec<usize>>,
}

impl NgBuilder {
    /// The number of delay taps. The default is 2.
    pub fn k(self, k: usize) -> Self {
        Self { k, ..self }
    }

    /// The steps between taps. The default is 1.
    pub fn s(self, s: usize) -> Self {
        Self { s, ..self }
    }

    /// The degree of the monomials. The default is 2.
    pub fn p(self, p: usize) -> Self {
        Self { p, ..self }
    }

    /// Whether to take every degree up to `p`, and not just `p`. Off by default.
    pub fn cumulative(self, cumulative: bool) -> Self {
        Self { cumulative, ..self }
    }

    /// Whether the features start with `1`. On by default.
    pub fn constant(self, include_constant: bool) -> Self {
        Self { include_constant, ..self }
    }

    /// Whether the taps themselves are features. On by default.
    pub fn linear(self, include_linear: bool) -> Self {
        Self { include_linear, ..self }
    }

    /// The lags outright, in place of `k` and `s`.
    pub fn taps(self, taps: impl IntoIterator<Item = usize>) -> Self {
        Self { taps: Some(taps.into_iter().collect()), ..self }
    }

    /// The nonlinear degrees outright, in place of `p` and `cumulative`.
    pub fn degrees(self, degrees: impl IntoIterator<Item = usize>) -> Self {
        Self { degrees: Some(degrees.into_iter().collect()), ..self }
    }

    /// Checks the settings.
    pub fn build(self) -> Result<NgReservoir> {
        for (name, value) in [("input_dim", self.input_dim), ("k", self.k), ("s", self.s), ("p", self.p)] {
            require!(value >= 1, "{name} must be at least 1, got {value}");
        }
        let (lags, degrees) = (self.lags()?, self.all_degrees()?);
        let top = degrees.last().map_or(1, |&degree| degree.max(1));
        let count = monomials::count_up_to(self.input_dim * lags.len(), top);
        if count > MAX_MONOMIALS {
            let count = count.min(1e150);
            return Err(Error::Memory {
                job: format!("a model of {} features (lower k or p)", figure(count.round())),
                bytes: 8.0 * count * count,
            });
        }
        Ok(NgReservoir(Arc::new(Checked { settings: self, lags, degrees, top, monomials: OnceLock::new() })))
    }

    fn lags(&self) -> Result<Vec<usize>> {
        let count = self.taps.as_ref().map_or(self.k, Vec::len);
        require!(count > 0, "taps is empty; give at least one lag, such as 0");
        require!(
            count.saturating_mul(self.input_dim) <= MAX_VARIABLES,
            "input_dim={} with k={count} taps is more than the limit of {MAX_VARIABLES} linear features; lower k",
            self.input_dim
        );
        let lags = self.taps.clone().unwrap_or_else(|| (0..self.k).map(|tap| tap.saturating_mul(self.s)).collect());
        let mut sorted = lags.clone();
        sorted.sort_unstable();
        require!(
            sorted[count - 1] <= MAX_LAG,
            "the taps reach {} steps back, past the limit of {MAX_LAG}; lower k, s or taps",
            sorted[count - 1]
        );
        require!(sorted.windows(2).all(|pair| pair[0] < pair[1]), "taps must be distinct, got {lags:?}");
        Ok(lags)
    }

    /// Every degree among the features, 0 and 1 included, rising.
    fn all_degrees(&self) -> Result<Vec<usize>> {
        require!(self.p <= MAX_DEGREE, "p must be at most {MAX_DEGREE}, got {}", self.p);
        let lowest = if self.cumulative { 1 } else { self.p };
        let mut degrees = self.degrees.clone().unwrap_or_else(|| (lowest..=self.p).collect());
        require!(
            degrees.iter().all(|degree| (1..=MAX_DEGREE).contains(degree)),
            "degrees must be from 1 to {MAX_DEGREE}, got {degrees:?}"
        );
        degrees.extend(self.include_constant.then_some(0).into_iter().chain(self.include_linear.then_some(1)));
        degrees.sort_unstable();
        degrees.dedup();
        require!(
            !degrees.is_empty(),
            "degrees is empty, and the constant and linear features are off; keep one of them"
        );
        Ok(degrees)
    }
}

/// The NG-RC feature map.
///
/// Its columns are `1`, then `x[t], x[t-s], …` with channels innermost, then the monomials of those by
/// rising degree, each degree in the lexicographic order of its factors.
///
/// ```
/// let layer = ngrc::NgReservoir::builder(1).k(2).p(2).build()?;
/// assert_eq!(layer.feature_names()?, ["1", "x0[t]", "x0[t-1]", "x0[t]^2", "x0[t]*x0[t-1]", "x0[t-1]^2"]);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "NgBuilder", into = "NgBuilder")]
pub struct NgReservoir(Arc<Checked>);

#[derive(Debug)]
struct Checked {
    settings: NgBuilder,
    lags: Vec<usize>,
    degrees: Vec<usize>,
    top: usize,
    monomials: OnceLock<Arc<Monomials>>,
}

impl TryFrom<NgBuilder> for NgReservoir {
    type Error = Error;

    fn try_from(settings: NgBuilder) -> Result<Self> {
        settings.build()
    }
}

impl From<NgReservoir> for NgBuilder {
    fn from(layer: NgReservoir) -> Self {
        layer.0.settings.clone()
    }
}

impl NgReservoir {
    /// Starts from `k=2, s=1, p=2`, for a series of `input_dim` channels.
    pub fn builder(input_dim: usize) -> NgBuilder {
        NgBuilder {
            input_dim,
            k: 2,
            s: 1,
            p: 2,
            cumulative: false,
            include_constant: true,
            include_linear: true,
            taps: None,
            degrees: None,
        }
    }

    /// The channels that it takes.
    pub fn input_dim(&self) -> usize {
        self.0.settings.input_dim
    }

    /// The features that it gives.
    pub fn feature_dim(&self) -> usize {
        self.blocks().map(|block| block.len()).sum()
    }

    /// The longest lag: the rows before the delay buffer is full.
    pub fn warmup_length(&self) -> usize {
        self.lags().iter().copied().max().unwrap_or(0)
    }

    /// The lag of each tap.
    pub fn lags(&self) -> &[usize] {
        &self.0.lags
    }

    /// A name for each feature, with the channels called `x0`, `x1` and so on.
    pub fn feature_names(&self) -> Result<Vec<String>> {
        let name = |lag, channel| if lag == 0 { format!("x{channel}[t]") } else { format!("x{channel}[t-{lag}]") };
        self.names_from(
            &self.lags().iter().flat_map(|&lag| (0..self.input_dim()).map(move |c| name(lag, c))).collect::<Vec<_>>(),
        )
    }

    pub(crate) fn names_from(&self, variables: &[String]) -> Result<Vec<String>> {
        let count = self.feature_dim();
        memory::afford(count as f64 * 32.0, || format!("naming {count} features"))?;
        let monomials = self.monomials()?;
        self.columns().map(|monomial| work::check_at(monomial).map(|()| monomials.name(monomial, variables))).collect()
    }

    pub(crate) fn degree(&self) -> usize {
        self.0.top
    }

    pub(crate) fn variables(&self) -> usize {
        self.input_dim() * self.lags().len()
    }

    fn blocks(&self) -> impl Iterator<Item = std::ops::Range<usize>> + '_ {
        self.0.degrees.iter().map(|&degree| monomials::positions(self.variables(), degree))
    }

    /// Each feature's index among [`Self::monomials`].
    pub(crate) fn columns(&self) -> impl Iterator<Item = usize> + '_ {
        self.blocks().flatten()
    }

    /// Every monomial up to the top degree, whether or not it is a feature. Built on first use.
    pub(crate) fn monomials(&self) -> Result<&Arc<Monomials>> {
        if self.0.monomials.get().is_none() {
            // The table, and the lists of columns that compiling a graph makes from it.
            let count = monomials::count_up_to(self.variables(), self.0.top);
            memory::afford(10.0 * count, || format!("indexing {count} features"))?;
        }
        Ok(self.0.monomials.get_or_init(|| Arc::new(Monomials::new(self.variables(), self.0.top))))
    }
}
