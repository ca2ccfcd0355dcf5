//! The linear readout: its settings, and its weights once it has them.

use ndarray::{ArcArray1, ArcArray2, Array1, Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, require};
use crate::ridge::{Report, Ridge, Solver};

/// A linear layer that minimises the summed squared error plus `alpha * |weight|²`.
///
/// The bias is not penalised. The settings are checked when the readout joins a [`Graph`](crate::Graph).
///
/// ```
/// use ndarray::array;
///
/// let trainable = ngrc::Readout::new(28, 3).name("next").alpha(1e-8).tol(1e-9).max_iter(10);
/// assert!(trainable.weight().is_none());
/// let given = ngrc::Readout::new(2, 1).with_weights(array![[2.0, -1.0]], array![0.5]);
/// assert_eq!(given.intercept().unwrap()[0], 0.5);
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Readout {
    pub(crate) in_features: usize,
    pub(crate) out_features: usize,
    pub(crate) bias: bool,
    pub(crate) name: Option<String>,
    #[serde(flatten)]
    pub(crate) ridge: Ridge,
    pub(crate) fit: Option<Weights>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Weights {
    #[serde(with = "crate::tensor")]
    pub weight: ArcArray2<f64>,
    #[serde(with = "crate::tensor")]
    pub bias: ArcArray1<f64>,
    pub report: Option<Report>,
}

impl Readout {
    /// An unfitted readout with a bias and `alpha = 1e-6`.
    pub fn new(in_features: usize, out_features: usize) -> Self {
        Self { in_features, out_features, bias: true, name: None, ridge: Ridge::default(), fit: None }
    }

    /// The name under which training finds its target.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Whether to fit a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// The ridge penalty. At zero, exactly dependent columns get no weight.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { ridge: Ridge { alpha, ..self.ridge }, ..self }
    }

    /// The most passes that refinement may take. The default is 5.
    pub fn max_iter(self, max_iter: usize) -> Self {
        Self { ridge: Ridge { max_iter, ..self.ridge }, ..self }
    }

    /// The error allowed in the fitted values, as a share of the residual. The default is `1e-6`.
    pub fn tol(self, tol: f64) -> Self {
        Self { ridge: Ridge { tol, ..self.ridge }, ..self }
    }

    /// How far the solver may climb.
    pub fn solver(self, solver: Solver) -> Self {
        Self { ridge: Ridge { solver, ..self.ridge }, ..self }
    }

    /// Sets the weights outright, shaped `(out, in)` and `(out,)`.
    pub fn with_weights(self, weight: Array2<f64>, bias: Array1<f64>) -> Self {
        Self { fit: Some(Weights { weight: weight.into(), bias: bias.into(), report: None }), ..self }
    }

    /// The weights, shaped `(out, in)`, once fitted.
    pub fn weight(&self) -> Option<ArrayView2<'_, f64>> {
        self.fit.as_ref().map(|fit| fit.weight.view())
    }

    /// The bias, shaped `(out,)`, once fitted. It is zero where none is fitted.
    pub fn intercept(&self) -> Option<ArrayView1<'_, f64>> {
        self.fit.as_ref().map(|fit| fit.bias.view())
    }

    /// What the last fit did.
    pub fn report(&self) -> Option<Report> {
        self.fit.as_ref()?.report
    }

    pub(crate) fn label(&self) -> String {
        self.name.as_ref().map_or_else(|| "the readout".into(), |name| format!("readout {name:?}"))
    }

    pub(crate) fn weights(&self) -> Result<&Weights> {
        self.fit.as_ref().ok_or_else(|| Error::NotFitted(self.label()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        require!(self.in_features >= 1, "in_features must be at least 1, got 0");
        require!(self.out_features >= 1, "out_features must be at least 1, got 0");
        if let Some(Weights { weight, bias, .. }) = &self.fit {
            let shape = (self.out_features, self.in_features);
            require!(weight.dim() == shape, "weight must have shape {shape:?}, got {:?}", weight.dim());
            require!(bias.len() == shape.0, "bias must have shape ({},), got ({},)", shape.0, bias.len());
            require!(weight.iter().chain(bias).all(|value| value.is_finite()), "weight and bias must be finite");
            require!(
                self.bias || bias.iter().all(|&value| value == 0.0),
                "a bias was given, but the readout has bias=False"
            );
        }
        self.ridge.check()
    }
}
