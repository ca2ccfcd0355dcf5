//! Fits and scores the candidates that share a choice of taps.
//!
//! One QR factor serves them all: in graded order a lower degree is a leading block of a higher one,
//! and each `alpha` only adds rows to it.

use std::sync::Arc;

use faer::Mat;

use super::data::{Data, Usable};
use super::frame::Frame;
use super::law::{Form, Law, Shape};
use super::score::Score;
use super::validation::{Exam, Folds};
use crate::device::Device;
use crate::error::Result;
use crate::ridge::{Factor, Merge, Ridge, Rows, Triangle};
use crate::work;

/// The factor between one automatic `alpha` and the next.
const ALPHA_STEP: f64 = 100.0;

/// What a candidate's merit adds to its score: credit for the logarithm of the steps that it held, and
/// charges for the share of rollouts that escaped and for the logarithm of its features.
const LASTING: f64 = 0.5;
const ESCAPES: f64 = 0.3;
const SIZE: f64 = 0.01;

/// About how many samples the search takes from the sites of a local model.
const LOCAL_SAMPLES: usize = 16_000;

/// The data that a search learns from, in one frame's units.
#[derive(Clone, Copy)]
pub(crate) struct Ground<'a> {
    pub data: &'a Data<'a>,
    pub frame: &'a Arc<Frame>,
    pub usable: &'a Usable,
    pub folds: &'a Folds,
    pub exam: &'a Exam,
    /// Whether the series keeps to a range, so that nonlinear models may be fenced and tethered.
    pub recurrent: bool,
}

/// A candidate that has been scored.
#[derive(Clone)]
pub(crate) struct Trial {
    /// One for each fold.
    pub laws: Vec<Law>,
    pub alpha: f64,
    /// What each weight's square is multiplied by.
    pub penalty: Vec<f64>,
    /// Whether the penalty pulls the forecast toward the mean, and not toward the last row.
    pub calm: bool,
    pub score: Score,
}

impl Trial {
    pub fn form(&self) -> &Form {
        &self.laws[0].form
    }

    /// Lower is better. The charge for size makes the simpler of two equals win.
    pub fn merit(&self) -> f64 {
        self.score.value - LASTING * self.score.held.ln_1p()
            + ESCAPES * self.score.escapes
            + SIZE * (self.form().features() as f64).ln()
    }
}

pub(crate) fn best<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Option<&'a Trial> {
    trials.into_iter().min_by(|a, b| a.merit().total_cmp(&b.merit()))
}

/// The factor with a penalty as rows, which pull the forecast toward the mean: each channel's increment undoes its newest tap.
pub(crate) fn calmed(mut factor: Factor, frame: &Frame, penalty: &[f64]) -> Result<Factor> {
    let own = |output: usize| 1 + frame.local.map_or(output, |local| local.neighbors);
    factor.add_triangle(penalty.len(), |row, column| match column.checked_sub(penalty.len()) {
        None if row == column => penalty[row].sqrt(),
        Some(output) if row == own(output) => -penalty[row].sqrt(),
        _ => 0.0,
    })?;
    Ok(factor)
}

/// Each fold's factor for one form.
struct Factors<'a> {
    ground: Ground<'a>,
    form: Form,
    folds: Vec<Factor>,
    /// Each column's mean square, and the rows, in the last fold.
    squares: Vec<f64>,
    rows: usize,
    calm: bool,
    launches: Vec<Option<super::roll::Launch>>,
}

impl<'a> Factors<'a> {
    fn new(ground: Ground<'a>, shape: Shape) -> Result<Self> {
        let Ground { data, usable, folds, .. } = ground;
        let (form, mut factors, mut rows) = (Form::new(ground.frame.clone(), shape)?, Vec::<Factor>::new(), 0);
        Ridge::afford(form.features(), (folds.len() * form.features()) as f64 * form.features() as f64 / 6.0)?;
        for fold in 0..folds.len() {
            let runs = if fold == 0 {
                usable.within(form.reach(), folds.before(0))
            } else {
                usable.within(form.reach(), folds.held(fold - 1))
            };
            let factor = form.regress_on(data, &runs, ground.sites(), Device::Cpu, |rows| rows.factor())?;
            factors.push(if let Some(earlier) = factors.last() { earlier.clone().merge(factor)? } else { factor });
            rows += runs.rows() * ground.sites();
        }
        let norms = factors[folds.len() - 1].norms();
        let squares =
            norms[..form.features()].iter().map(|norm| (norm / norms[0].max(f64::MIN_POSITIVE)).powi(2)).collect();
        Ok(Self { ground, form, folds: factors, squares, rows, calm: false, launches: Vec::new() })
    }

    /// The variance that the first `columns` leave of a target, without a penalty, averaged in the logarithm.
    fn unexplained(&self, columns: usize) -> f64 {
        let (factor, features) = (&self.folds[self.folds.len() - 1], self.form.features());
        let left = |target| {
            (columns..=target).map(|row| factor.get(row, target).powi(2)).sum::<f64>()
                / self.rows.saturating_sub(columns).max(1) as f64
        };
        let logs: Vec<f64> =
            (features..factor.size()).map(left).filter(|&variance| variance > 0.0).map(f64::ln).collect();
        (logs.iter().sum::<f64>() / logs.len().max(1) as f64).exp().max(1e-34)
    }

    /// Climbs from the `alpha` that the residual suggests, with the degrees near the best so far.
    fn climb_alpha(&mut self, degrees: &[usize]) -> Result<Vec<Trial>> {
        let floor = if self.rows > 2 * self.form.features() { 0.0 } else { 1e-2 };
        let start = 10_f64.powf(self.unexplained(self.form.features()).max(floor).log10().round());
        let mut trials = self.try_alpha(degrees, start, true)?;
        // A linear model is cheap, and with few rows its errors saturate, so that a climb would stall.
        if degrees == [1] {
            for alpha in (-4..6).map(|power| 10_f64.powi(power)).filter(|&alpha| alpha != start) {
                trials.extend(self.try_alpha(degrees, alpha, true)?);
            }
            return Ok(trials);
        }
        for step in [ALPHA_STEP, 1.0 / ALPHA_STEP] {
            let mut alpha = start;
            while let Some((merit, chosen)) =
                best(&trials).filter(|best| best.alpha == alpha).map(|best| (best.merit(), best.form().shape().p))
            {
                alpha *= step;
                let place = degrees.partition_point(|&p| p < chosen);
                trials.extend(self.try_alpha(
                    &degrees[place.saturating_sub(1)..degrees.len().min(place + 3)],
                    alpha,
                    true,
                )?);
                if best(&trials).is_none_or(|best| best.merit() > merit - 0.01) || !(1e-40..1e8).contains(&alpha) {
                    break;
                }
            }
        }
        Ok(trials)
    }

    /// Scores these degrees at one `alpha`. An automatic one is charged by each column's size, and a given one plainly.
    fn try_alpha(&mut self, degrees: &[usize], alpha: f64, automatic: bool) -> Result<Vec<Trial>> {
        let Ground { frame, data, exam, recurrent, .. } = self.ground;
        let forms = degrees
            .iter()
            .map(|&p| Form::new(frame.clone(), Shape { p, ..self.form.shape() }))
            .collect::<Result<Vec<_>>>()?;
        let columns = forms.iter().map(Form::features).max().unwrap_or(1);
        let size = |column: usize| if automatic && self.squares[column] > 0.0 { self.squares[column] } else { 1.0 };
        let penalty: Vec<f64> =
            (0..columns).map(|column| if column == 0 { 0.0 } else { alpha * size(column) }).collect();
        let triangles = self
            .folds
            .iter()
            .map(|factor| {
                let factor = factor.leading(columns, frame.readouts())?;
                if self.calm {
                    Triangle::from_factor(calmed(factor, frame, &penalty)?, &vec![0.0; columns])
                } else {
                    Triangle::from_factor(factor, &penalty)
                }
            })
            .collect::<Result<Vec<_>>>()?;
        let mut trials = Vec::new();
        for form in forms {
            let (weights, fenced): (Vec<Mat<f64>>, _) = (
                triangles.iter().map(|triangle| triangle.weights(form.features())).collect(),
                recurrent && form.shape().p > 1,
            );
            if weights.iter().all(|weights| weights.norm_max() < 1e100) {
                let laws: Vec<Law> = weights.iter().map(|weights| form.law(weights.as_ref(), fenced, None)).collect();
                let score = exam.score(&laws, data, &mut self.launches)?;
                trials.push(Trial {
                    laws,
                    alpha,
                    penalty: penalty[..form.features()].to_vec(),
                    calm: self.calm,
                    score,
                });
            }
            work::check()?;
        }
        Ok(trials)
    }
}

impl Ground<'_> {
    /// The samples that each row gives the search: one, or some of a local model's sites.
    pub fn sites(&self) -> usize {
        if self.frame.local.is_some() { LOCAL_SAMPLES.div_ceil(self.data.rows()).min(self.frame.channels) } else { 1 }
    }

    /// Tries `degrees`, which rise, with these taps. Without `alphas`, it climbs from the one that the residual suggests.
    pub fn explore(self, k: usize, s: usize, degrees: &[usize], alphas: Option<&[f64]>) -> Result<Vec<Trial>> {
        let Some(&p) = degrees.last() else { return Ok(Vec::new()) };
        let (mut factors, mut trials) = (Factors::new(self, Shape { k, s, p })?, Vec::new());
        if let Some(alphas) = alphas {
            for &alpha in alphas {
                trials.extend(factors.try_alpha(degrees, alpha, false)?);
            }
            return Ok(trials);
        }
        factors.climb_alpha(degrees)
    }

    /// The linear model whose taps minimise Akaike's criterion, which on short series is steadier than validation.
    ///
    /// With `few_rows` for the longest window, the criterion is corrected for that.
    pub fn linear(self, most_taps: usize, s: usize, few_rows: bool) -> Result<usize> {
        let form = Form::new(self.frame.clone(), Shape { k: most_taps, s, p: 1 })?;
        let runs = self.usable.after(form.reach());
        let (factor, rows) = (
            form.regress_on(self.data, &runs, self.sites(), Device::Cpu, |rows| rows.factor())?,
            (runs.rows() * self.sites()) as f64,
        );
        let criterion = |&k: &usize| {
            let columns = 1 + k * self.frame.tapped();
            let fit = |target| {
                ((columns..=target).map(|row| factor.get(row, target).powi(2)).sum::<f64>() / rows)
                    .max(self.rounding().powi(2))
                    .ln()
            };
            let mean = (form.features()..factor.size()).map(fit).sum::<f64>() / self.frame.readouts() as f64;
            mean + 2.0 * (columns + 1) as f64 / if few_rows { (rows - columns as f64 - 2.0).max(1e-9) } else { rows }
        };
        let best = (1..=most_taps).min_by(|a, b| criterion(a).total_cmp(&criterion(b))).unwrap_or(1);
        // Long windows cost rows. If none is wanted, the short ones are compared again on more.
        if few_rows && 2 * best <= most_taps { self.linear(most_taps / 2, s, false) } else { Ok(best) }
    }

    /// The one-step error, in deviations, that is no more than the data's own rounding.
    pub fn rounding(&self) -> f64 {
        let sizes = self
            .frame
            .inputs
            .extent
            .sizes()
            .zip(&self.frame.inputs.deviation)
            .filter(|(_, deviation)| **deviation > 0.0);
        4.0 * f64::EPSILON * sizes.map(|(size, deviation)| size / deviation).fold(1.0, f64::max)
    }

    /// A linear model with these taps. Only one with few rows for its size needs its penalty searched.
    pub fn explore_linear(self, k: usize, s: usize, alphas: Option<&[f64]>) -> Result<Vec<Trial>> {
        let shape = Shape { k, s, p: 1 };
        if alphas.is_some() {
            return self.explore(k, s, &[1], alphas);
        }
        let (mut factors, rows) =
            (Factors::new(self, shape)?, self.usable.after(self.frame.reach(shape.lag())).rows() * self.sites());
        if 3 * shape.features(self.frame.tapped()) <= rows && rows > 12 {
            let alpha = 10_f64.powf((0.1 * factors.unexplained(factors.form.features())).log10().round());
            return factors.try_alpha(&[1], alpha, true);
        }
        let mut trials = factors.climb_alpha(&[1])?;
        factors.calm = !self.frame.infers;
        trials.extend(if factors.calm { factors.climb_alpha(&[1])? } else { Vec::new() });
        Ok(trials)
    }
}
