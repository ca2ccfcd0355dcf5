//! Ridge regression by passes over rows, with no feature matrix.
//!
//! The solver sees only a [`Rows`] source. Each pass gives a value that merges and serialises, so a
//! source may be one array, many series, or several machines.

mod blocks;
mod cholesky;
mod factor;
mod gradient;
mod lower;
mod moments;
mod solver;
mod sums;
mod triangle;

use std::sync::Arc;

use faer::MatRef;

pub(crate) use blocks::{Blocks, Layout, Samples};
pub(crate) use cholesky::factorise;
pub(crate) use factor::Factor;
pub(crate) use gradient::Gradient;
use lower::Lower;
pub(crate) use moments::Moments;
pub use solver::{Method, Report, Solver};
pub(crate) use solver::{Ridge, Solution};
pub(crate) use sums::Sums;
pub(crate) use triangle::Triangle;

use crate::error::Result;
use crate::monomials::Monomials;

/// What a regression is made of.
///
/// A sample's values are numbered: the extra features, the targets, then all the monomials.
#[derive(Clone, Debug)]
pub(crate) struct Design {
    pub monomials: Arc<Monomials>,
    /// Features that are not monomials of the variables.
    pub extras: usize,
    pub outputs: usize,
    /// The values that are regressed on. A bias comes first, and is the constant monomial.
    pub columns: Vec<usize>,
    pub bias: bool,
    pub taps: Option<EvenTaps>,
}

/// Says that the variables are evenly spaced taps of one series, newest first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EvenTaps {
    pub channels: usize,
    pub spacing: usize,
}

impl Design {
    /// The extras and the targets, which come before the monomials.
    pub fn dense(&self) -> usize {
        self.extras + self.outputs
    }

    pub fn values(&self) -> usize {
        self.dense() + self.monomials.len()
    }

    /// The columns, then the targets.
    pub fn augmented(&self) -> impl Iterator<Item = usize> + '_ {
        self.columns.iter().copied().chain(self.extras..self.dense())
    }
}

/// The result of a pass over some rows, which can take in the result over others.
pub(crate) trait Merge: Sized + Send {
    fn merge(self, other: Self) -> Result<Self>;
}

/// The passes that a solver may ask for.
pub(crate) trait Rows: Sync {
    fn design(&self) -> &Design;
    fn count(&self) -> usize;
    fn moments(&self) -> Result<Moments>;
    /// `weights` has a column for each output.
    fn gradient(&self, weights: MatRef<f64>) -> Result<Gradient>;
    fn factor(&self) -> Result<Factor>;
}

fn add_to(sums: &mut [f64], other: &[f64]) {
    sums.iter_mut().zip(other).for_each(|(sum, other)| *sum += other);
}
