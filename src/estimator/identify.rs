//! Fits a model through its own filter, by maximum likelihood.
//!
//! Regression on noisy inputs is biased, and sees only one step ahead. Here the weights minimise the
//! filter's surprises instead, by Gauss-Newton steps with the state's sensitivity to them carried along.
//! Between steps, the two noise levels and the weights' prior are set from the data too.

use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Mat, MatRef, Par};

use super::data::Data;
use super::filter::{MAX_STATE, Noise};
use super::law::{Form, Law, Shape};
use super::trace::Trace;
use super::trial::{Ground, Trial, best};
use crate::error::Result;
use crate::ridge::{Ridge, factorise};
use crate::series::Runs;
use crate::work;

/// The most weights, over all outputs. A step costs their square for each value of the data.
const MAX_WEIGHTS: usize = 520;

/// How many weights' worth of say a weight's degree has in its prior. Less makes the model sparser.
const KINSHIP: f64 = 0.5;

/// Gauss-Newton steps at each degree, and the degrees without a gain after which the climb stops.
const ROUNDS: usize = 3;
const PATIENCE: usize = 3;

/// What `runs` of the data say about a filtered law's weights: [`Trace::normal`] at those weights.
pub(crate) fn evidence(law: &Law, data: &Data, runs: &Runs) -> Result<Mat<f64>> {
    Trace::of(law, data, runs)?.normal(&law.form)
}

/// The Cholesky factor of `normal` with the prior added, and the weights that it leads to from the law's.
pub(crate) fn newton(law: &Law, normal: MatRef<f64>, prior: &[f64]) -> Result<Option<(Mat<f64>, Vec<f64>)>> {
    let (count, weights): (_, Vec<f64>) = (prior.len(), law.weights.iter().copied().collect());
    let mut lower = normal.get(..count, ..count).to_owned();
    (0..count).for_each(|i| lower[(i, i)] = lower[(i, i)] * (1.0 + 1e-13) + prior[i]);
    if !factorise(lower.as_mut())? {
        return Ok(None);
    }
    let mut step = Mat::from_fn(count, 1, |i, _| normal[(count, i)] - prior[i] * weights[i]);
    solve_lower_triangular_in_place(lower.as_ref(), step.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(lower.transpose(), step.as_mut(), Par::Seq);
    Ok(step.is_all_finite().then(|| (lower, (0..count).map(|i| weights[i] + step[(i, 0)]).collect())))
}

/// The law with weights that are listed output after output.
pub(crate) fn with_flat(law: &Law, weights: &[f64]) -> Law {
    law.with_weights(MatRef::from_column_major_slice(weights, law.form.features(), law.frame().channels))
}

/// A filtered law, and the precision of each weight's prior.
#[derive(Clone)]
pub(crate) struct Estimate {
    pub law: Law,
    pub prior: Vec<f64>,
    /// The least measurement noise. A model that is still poor would otherwise explain all of it as its own.
    pub floor: f64,
}

impl Estimate {
    /// Plain regression, with its residual split between the two noises.
    fn first(form: &Form, data: &Data, runs: &Runs, error: f64) -> Result<Self> {
        let solution = form.regress(data, runs, |rows| Ridge { alpha: 1e-2, ..Ridge::default() }.solve(rows))?;
        let variances = vec![solution.report.rmse.powi(2).max(1e-20) / 3.0; form.frame.channels];
        let law = form.law(
            solution.weights.as_ref(),
            true,
            Some(Noise { measurement: vec![0.7 * error * error; form.frame.channels], process: variances }),
        );
        Ok(Self { prior: vec![1.0; law.weights.len()], law, floor: 0.3 * error * error })
    }

    /// The same map with one more degree, whose weights start at zero and are expected to be like the last degree's.
    fn raised(&self) -> Result<Self> {
        let (Law { form: old, noise, .. }, shape) = (&self.law, self.law.form.shape());
        let (form, had, channels) =
            (Form::new(old.frame.clone(), Shape { p: shape.p + 1, ..shape })?, old.features(), old.frame.channels);
        let weights =
            Mat::from_fn(form.features(), channels, |f, o| if f < had { self.law.weights[(o, f)] } else { 0.0 });
        let top = old.layer.monomials()?.parents();
        let widened = |prior: &[f64]| {
            let typical = (had - top) as f64 / prior[top..].iter().map(|precision| 1.0 / precision).sum::<f64>();
            prior
                .iter()
                .copied()
                .chain(std::iter::repeat_n(typical.min(1e6), form.features() - had))
                .collect::<Vec<_>>()
        };
        Ok(Self {
            floor: self.floor,
            prior: self.prior.chunks(had).flat_map(widened).collect(),
            law: form.law(weights.as_ref(), true, noise.clone()),
        })
    }

    /// Sets each prior from its weight and those of its degree and output, as far as the data determined them.
    fn reweigh(&mut self, lower: MatRef<f64>, weights: &[f64]) {
        let mut inverse = Mat::zeros(weights.len(), weights.len());
        faer::linalg::triangular_inverse::invert_lower_triangular(inverse.as_mut(), lower, Par::Seq);
        let determined: Vec<f64> =
            (0..weights.len()).map(|i| (1.0 - self.prior[i] * inverse.col(i).squared_norm_l2()).max(1e-6)).collect();
        let form = &self.law.form;
        for output in 0..form.frame.channels {
            for degree in 2..=form.shape().p {
                let group = crate::monomials::positions(form.layer.variables(), degree);
                let group = output * form.features() + group.start..output * form.features() + group.end;
                let typical = weights[group.clone()].iter().map(|weight| weight * weight).sum::<f64>()
                    / determined[group.clone()].iter().sum::<f64>();
                group.for_each(|i| {
                    self.prior[i] =
                        ((determined[i] + KINSHIP) / (weights[i] * weights[i] + KINSHIP * typical)).min(1e16)
                });
            }
        }
    }

    /// Takes some rounds of steps on the noise, the prior and the weights. Gives the last normal equations too.
    pub fn improved(mut self, data: &Data, runs: &Runs, rounds: usize) -> Result<(Self, Mat<f64>)> {
        let (mut trace, mut normal) = (Trace::of(&self.law, data, runs)?, Mat::new());
        for _ in 0..rounds {
            for _ in 0..2 {
                self.law.noise = self.law.noise.as_ref().map(|noise| trace.noise(noise, self.floor));
                trace = Trace::of(&self.law, data, runs)?;
            }
            normal = trace.normal(&self.law.form)?;
            let Some((lower, weights)) = newton(&self.law, normal.as_ref(), &self.prior)? else { break };
            self.reweigh(lower.as_ref(), &weights);
            let Some((_, aim)) = newton(&self.law, normal.as_ref(), &self.prior)? else { break };
            let cost = |law: &Law, trace: &Trace| {
                trace.misfit
                    + law.weights.iter().zip(&self.prior).map(|(weight, prior)| prior * weight * weight).sum::<f64>()
            };
            for length in [1.0, 0.4, 0.1] {
                let law = with_flat(
                    &self.law,
                    &self
                        .law
                        .weights
                        .iter()
                        .zip(&aim)
                        .map(|(from, to)| from + length * (to - from))
                        .collect::<Vec<_>>(),
                );
                let tried = Trace::of(&law, data, runs)?;
                if cost(&law, &tried) < cost(&self.law, &trace) {
                    (self.law, trace) = (law, tried);
                    break;
                }
            }
        }
        Ok((self, normal))
    }
}

/// Filtered models of `k` taps, raising the degree while that helps.
pub(crate) fn trials(ground: Ground, k: usize, degrees: Option<&[usize]>, error: f64) -> Result<Vec<Trial>> {
    let Ground { data, frame, usable, folds, exam, .. } = ground;
    let form = Form::new(frame.clone(), Shape { k, s: 1, p: 2 })?;
    let runs: Vec<Runs> = (0..folds.len()).map(|fold| usable.within(form.reach(), folds.before(fold))).collect();
    let affordable =
        |p| Shape { k, s: 1, p }.features(frame.width()) <= (MAX_WEIGHTS / frame.channels).min(runs[0].rows() / 10);
    let highest =
        (2..=degrees.and_then(|degrees| degrees.last().copied()).unwrap_or(12)).take_while(|&p| affordable(p)).last();
    let Some(highest) = highest.filter(|_| k * frame.channels <= MAX_STATE) else { return Ok(Vec::new()) };
    let (mut estimates, mut trials) =
        (runs.iter().map(|runs| Estimate::first(&form, data, runs, error)).collect::<Result<Vec<_>>>()?, Vec::new());
    for p in 2..=highest {
        let improve = |(estimate, runs): (Estimate, &Runs)| {
            if p == 2 { estimate } else { estimate.raised()? }.improved(data, runs, ROUNDS)
        };
        estimates = work::map(estimates.into_iter().zip(&runs).collect(), usize::MAX, |job| Ok(improve(job)?.0))?;
        if degrees.is_none_or(|degrees| degrees.contains(&p)) {
            let laws: Vec<Law> = estimates.iter().map(|estimate| estimate.law.clone()).collect();
            let (score, penalty) = (exam.score(&laws, data, &mut Vec::new())?, estimates[runs.len() - 1].prior.clone());
            // The ridge penalty that would allow weights of the same mean square.
            let alpha = penalty.len() as f64 / penalty.iter().map(|precision| 1.0 / precision).sum::<f64>();
            let measurement = laws[runs.len() - 1].noise.as_ref().map_or(0.0, Noise::mean);
            trials.push(Trial { laws, alpha: alpha * measurement, penalty, calm: false, score });
        }
        if best(&trials).is_some_and(|best| best.form().shape().p + PATIENCE <= p) {
            break;
        }
    }
    Ok(trials)
}
