//! What a fit keeps of its rows, so that it can take in more without reading the old ones again.

use faer::MatRef;
use serde::{Deserialize, Serialize};

use super::{Design, Factor, Moments, Triangle};
use crate::error::{Error, Result};

/// The last pass that the solver made, without any penalty.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sums {
    Moments(Moments),
    Factor(Factor),
}

impl Sums {
    /// A QR factor of the rows, whose ridge solution under `penalty` is `weights`.
    ///
    /// Moments alone would lose what refinement gained, so the factor's targets come from the weights.
    pub fn factor(&self, design: &Design, weights: MatRef<f64>, penalty: &[f64]) -> Result<Factor> {
        let moments = match self {
            Self::Factor(factor) => return Ok(factor.clone()),
            Self::Moments(moments) => moments,
        };
        for shift in [0.0, 1e-14, 1e-13, 1e-11] {
            if let Some(triangle) = Triangle::from_gram(moments.gram(design)?, &vec![0.0; penalty.len()], shift)? {
                return triangle.factor_through(weights, penalty);
            }
        }
        Err(Error::Invalid("the model's sums are not those of any data; fit it afresh".into()))
    }
}
