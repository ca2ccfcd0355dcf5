//! The solver, which climbs from Cholesky through refinement to QR, only as far as the data demands.
//!
//! It stops once the error in each output's fitted values, bounded or measured, is under `tol` of that
//! output's residual, or at the level of rounding.

use faer::Mat;
use serde::{Deserialize, Serialize};

use super::triangle::Triangle;
use super::{Design, Moments, Rows, Sums};
use crate::error::{Result, require};
use crate::memory;

/// The most by which a step may miss its target, relative to its size, for the factor to be relied on.
const TRUSTED: f64 = 0.1;

/// Refinement is hopeless where a measured error may understate the true one by more than this.
const HOPELESS: f64 = 1e3;

/// How far the solver may climb.
///
/// ```
/// let readout = ngrc::Readout::new(28, 3).solver(ngrc::Solver::Qr);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Solver {
    /// Cholesky, then refinement, then QR, stopping at the first that is accurate.
    #[default]
    Auto,
    /// Cholesky and refinement only. Data that needs more is an error.
    Cholesky,
    /// Straight to QR.
    Qr,
}

/// Where the solver stopped.
///
/// See [`Report`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The normal equations were accurate enough.
    Cholesky,
    /// They were refined by conjugate gradients, with residuals from the data.
    Cg,
    /// The rows were streamed through a QR factorisation.
    Qr,
}

/// What a fit did, and how well it went.
///
/// ```
/// # let model = ngrc::doctest::fitted()?;
/// let report = model.readout("next").and_then(|readout| readout.report()).unwrap();
/// assert!(report.method != ngrc::Method::Qr && report.rmse < 1e-3);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Where the solver stopped.
    pub method: Method,
    /// An estimate of the condition number of the equilibrated, penalised normal equations.
    pub condition: f64,
    /// The columns that took part, with the bias. Zero and exactly dependent ones get no weight.
    pub rank: usize,
    /// The root mean square training error, over all outputs.
    pub rmse: f64,
    /// The passes over the data.
    pub passes: usize,
    /// The training rows.
    pub rows: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ridge {
    pub alpha: f64,
    pub max_iter: usize,
    pub tol: f64,
    pub solver: Solver,
}

impl Default for Ridge {
    fn default() -> Self {
        Self { alpha: 1e-6, max_iter: 5, tol: 1e-6, solver: Solver::Auto }
    }
}

pub(crate) struct Solution {
    /// A row for each of the design's columns, and a column for each output.
    pub weights: Mat<f64>,
    pub report: Report,
    pub sums: Sums,
}

impl Ridge {
    pub fn check(&self) -> Result<()> {
        require!((0.0..1e300).contains(&self.alpha), "alpha must be finite and not negative, got {}", self.alpha);
        require!((0.0..1.0).contains(&self.tol), "tol must be from 0 to below 1, got {}", self.tol);
        Ok(())
    }

    /// Refuses a fit whose matrices cannot be held, before any table is built.
    pub fn afford(features: usize, sums: f64) -> Result<()> {
        // Each thread holds its own sums and a block. The matrix is held twice while a QR factor is solved.
        let values = || {
            (features as f64).powi(2) * 1.5
                + crate::work::threads().min(8) as f64 * 3.0 * (sums + 300.0 * features as f64)
        };
        if features < 500 {
            Ok(())
        } else {
            memory::afford(values(), || format!("a fit of {features} features (lower k or p)"))
        }
    }

    pub fn penalty(&self, design: &Design) -> Vec<f64> {
        (0..design.columns.len()).map(|column| if design.bias && column == 0 { 0.0 } else { self.alpha }).collect()
    }

    pub fn solve(&self, rows: &dyn Rows) -> Result<Solution> {
        self.solve_with(rows, &self.penalty(rows.design()))
    }

    /// Minimises the squared error plus each squared weight times its `penalty`.
    pub fn solve_with(&self, rows: &dyn Rows, penalty: &[f64]) -> Result<Solution> {
        Self::afford(rows.design().values(), Moments::count(rows.design()))?;
        let mut climb = Climb { ridge: self, rows, penalty, passes: 0, weight: 0.0 };
        if self.solver != Solver::Qr
            && let Some(solution) = climb.normal_equations()?
        {
            return Ok(solution);
        }
        require!(
            self.solver != Solver::Cholesky,
            "solver=\"cholesky\" cannot reach tol={} in max_iter={} passes: the features are too nearly dependent; use solver=\"auto\" or raise alpha",
            self.tol,
            self.max_iter
        );
        climb.qr()
    }
}

struct Climb<'a> {
    ridge: &'a Ridge,
    rows: &'a dyn Rows,
    penalty: &'a [f64],
    passes: usize,
    /// The total weight of the samples, once a pass has found it.
    weight: f64,
}

/// Some weights, with each output's objective and half its downhill gradient there.
struct Point {
    weights: Mat<f64>,
    downhill: Mat<f64>,
    objective: Vec<f64>,
}

impl Climb<'_> {
    fn penalised(&self, weights: &Mat<f64>, output: usize) -> f64 {
        weights.col(output).iter().zip(self.penalty).map(|(weight, penalty)| penalty * weight * weight).sum()
    }

    fn measure(&mut self, weights: Mat<f64>) -> Result<Point> {
        let (gradient, (columns, outputs)) = (self.rows.gradient(weights.as_ref())?, weights.shape());
        (self.passes, self.weight) = (self.passes + 1, gradient.weight);
        let sum = |column, output| gradient.sums[output * (columns + 1) + column];
        let downhill = Mat::from_fn(columns, outputs, |c, o| sum(c, o) - self.penalty[c] * weights[(c, o)]);
        let objective = (0..outputs).map(|o| sum(columns, o) + self.penalised(&weights, o)).collect();
        Ok(Point { weights, downhill, objective })
    }

    fn finish(
        &self,
        method: Method,
        triangle: &Triangle,
        (low, high): (f64, f64),
        (weights, objective): (Mat<f64>, Vec<f64>),
        sums: Sums,
    ) -> Result<Solution> {
        require!(
            weights.is_all_finite(),
            "the weights overflow on this data; scale it to about [-1, 1], or raise alpha"
        );
        let squares: f64 =
            objective.iter().enumerate().map(|(o, objective)| (objective - self.penalised(&weights, o)).max(0.0)).sum();
        let rmse = (squares / self.weight / objective.len() as f64).sqrt();
        let condition = (high / low).min(f64::MAX);
        Ok(Solution {
            weights,
            sums,
            report: Report {
                method,
                condition,
                rank: triangle.rank(),
                rmse,
                passes: self.passes,
                rows: self.rows.count(),
            },
        })
    }

    fn normal_equations(&mut self) -> Result<Option<Solution>> {
        let (design, moments, columns) = (self.rows.design(), self.rows.moments()?, self.penalty.len());
        (self.passes, self.weight) = (1, moments.weight(design));
        // The norm of the rounding in the equilibrated Gram matrix.
        let noise = 8.0 * f64::EPSILON * (columns as f64).sqrt();
        let gram = moments.gram(design)?;
        // The penalty puts a floor under the eigenvalues, whatever the rounding hides.
        let floors = (usize::from(design.bias)..columns).map(|j| self.penalty[j] / (gram[(j, j)] + self.penalty[j]));
        let understated = (2.0 * noise / floors.fold(1.0, f64::min)).sqrt().max(1.0);
        let (triangle, shift) = match Triangle::from_gram(gram, self.penalty, 0.0)? {
            None if understated < HOPELESS => (Triangle::from_gram(moments.gram(design)?, self.penalty, noise)?, noise),
            triangle => (triangle, 0.0),
        };
        let Some(triangle) = triangle else { return Ok(None) };
        let (weights, spectrum) = (triangle.weights(columns), triangle.spectrum());
        let miss = noise / spectrum.0;
        let trusted = shift == 0.0 && miss < TRUSTED;

        let objective: Vec<f64> = triangle
            .projections(columns)
            .col_iter()
            .zip(&triangle.sizes)
            .map(|(parts, size)| size * size - parts.squared_norm_l2())
            .collect();
        let bounded = |output: usize| {
            let (magnitude, squares) =
                (triangle.magnitude(weights.as_ref(), output), objective[output] - self.penalised(&weights, output));
            // The residual is a difference of large sums, and must stand clear of their rounding too.
            squares >= 1e3 * noise * magnitude * magnitude
                && noise * magnitude <= self.ridge.tol * (squares * spectrum.0).sqrt()
        };
        if trusted && (0..design.outputs).all(bounded) {
            return self
                .finish(Method::Cholesky, &triangle, spectrum, (weights, objective), Sums::Moments(moments))
                .map(Some);
        }
        if !trusted && understated >= HOPELESS {
            return Ok(None);
        }
        let refined = self.refine(&triangle, weights, if trusted { miss } else { understated })?;
        refined
            .map(|point| {
                self.finish(Method::Cg, &triangle, spectrum, (point.weights, point.objective), Sums::Moments(moments))
            })
            .transpose()
    }

    /// Conjugate gradients, preconditioned by `triangle`. After a step of some size, the error that
    /// is left is at most `left` times that.
    fn refine(&mut self, triangle: &Triangle, weights: Mat<f64>, left: f64) -> Result<Option<Point>> {
        if self.ridge.max_iter == 0 {
            return Ok(None);
        }
        let (mut point, outputs) = (self.measure(weights)?, triangle.sizes.len());
        let (mut direction, mut before) =
            (Mat::<f64>::zeros(self.penalty.len(), outputs), vec![f64::INFINITY; outputs]);
        loop {
            let (step, squares) = triangle.step(point.downhill.as_ref());
            let settled = |output: usize| {
                let (error, residual) = (
                    squares[output].sqrt(),
                    (point.objective[output] - self.penalised(&point.weights, output)).max(0.0).sqrt(),
                );
                let rounding = f64::EPSILON * triangle.magnitude(point.weights.as_ref(), output);
                // A step as large as the residual would leave the training error unknown.
                error * left.max(1.0) <= rounding
                    || (error * left <= self.ridge.tol * residual && error <= 0.1 * residual)
            };
            let open: Vec<usize> = (0..outputs).filter(|&output| !settled(output)).collect();
            if open.is_empty() {
                point.weights += step;
                point.objective.iter_mut().zip(squares).for_each(|(objective, square)| *objective -= square);
                return Ok(Some(point));
            }
            if self.passes > self.ridge.max_iter {
                return Ok(None);
            }
            direction =
                Mat::from_fn(step.nrows(), outputs, |c, o| step[(c, o)] + squares[o] / before[o] * direction[(c, o)]);
            // The gradient is affine in the weights, so one pass gives it along the whole line.
            let trial = self.measure(&point.weights + &direction)?;
            let change = &point.downhill - &trial.downhill;
            before.fill(f64::INFINITY);
            for o in open {
                let curvature: f64 = direction.col(o).iter().zip(change.col(o).iter()).map(|(a, b)| a * b).sum();
                let length = squares[o] / curvature;
                if !(length > 0.0 && length.is_finite()) {
                    return Ok(None);
                }
                for c in 0..step.nrows() {
                    point.weights[(c, o)] += length * direction[(c, o)];
                    point.downhill[(c, o)] -= length * change[(c, o)];
                }
                (point.objective[o], before[o]) = (trial.objective[o] - (1.0 - length).powi(2) * curvature, squares[o]);
            }
        }
    }

    /// Solves by QR, and corrects once from the data wherever that lowers the objective.
    fn qr(&mut self) -> Result<Solution> {
        let factor = self.rows.factor()?;
        let triangle = Triangle::from_factor(factor.clone(), self.penalty)?;
        self.passes += 1;
        let mut point = self.measure(triangle.weights(self.penalty.len()))?;
        let corrected = self.measure(&point.weights + triangle.step(point.downhill.as_ref()).0)?;
        for (output, objective) in point.objective.iter_mut().enumerate() {
            if corrected.objective[output] < *objective {
                *objective = corrected.objective[output];
                point.weights.col_mut(output).copy_from(corrected.weights.col(output));
            }
        }
        self.finish(Method::Qr, &triangle, triangle.spectrum(), (point.weights, point.objective), Sums::Factor(factor))
    }
}
