//! Fits a model through its own filter, by maximum likelihood.
//!
//! Regression on noisy inputs is biased, and sees only one step ahead. Here the weights minimise the
//! filter's surprises instead, by Gauss-Newton steps with the state's sensitivity to them carried along.
//! Between steps, the two noise levels and the weights' prior are set from the data too.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatRef, Par};

use super::data::Data;
use super::filter::{MAX_STATE, Noise, sandwich};
use super::law::{Form, Law, Shape};
use super::tracker::Tracker;
use super::trial::{Ground, Trial, best};
use crate::error::Result;
use crate::kernels::vectorized;
use crate::ridge::{Ridge, factorise};
use crate::series::Runs;
use crate::work;

/// The most weights, over all outputs. A step costs their square for each value of the data.
const MAX_WEIGHTS: usize = 520;

/// Rows of sensitivities that are multiplied at a time.
const BUFFER: usize = 1024;

/// Less process noise than this share of the measurement's would make the filter deaf to slow errors.
const LEAST_PROCESS: f64 = 1e-7;

/// The process noise converges slowly, so its steps are lengthened by this power.
const HASTE: f64 = 1.5;

/// How many weights' worth of say a weight's degree has in its prior. Less makes the model sparser.
const KINSHIP: f64 = 0.5;

/// Gauss-Newton steps at each degree, and the degrees without a gain after which the climb stops.
const ROUNDS: usize = 3;
const PATIENCE: usize = 3;

/// A filter's pass over some data.
struct Trace {
    /// For each row: the standardised taps, the transition, and the updates.
    steps: Vec<f64>,
    /// The rows in each run.
    lengths: Vec<usize>,
    /// Twice the negative log-likelihood.
    misfit: f64,
    variables: usize,
    size: usize,
    channels: usize,
}

impl Trace {
    fn of(law: &Law, data: &Data, runs: &Runs) -> Result<Self> {
        let (mut tracker, channels) = (Tracker::new(law, true)?, law.frame().channels);
        let (variables, size) = (tracker.variables.len(), tracker.filter.as_ref().map_or(0, |filter| filter.size));
        let mut trace = Self {
            steps: Vec::new(),
            lengths: runs.iter().map(|run| run.rows.len()).collect(),
            misfit: 0.0,
            variables,
            size,
            channels,
        };
        let mut buffer = vec![0.0; channels];
        crate::memory::afford((runs.rows() * trace.stride()) as f64, || format!("filtering {} rows", runs.rows()))?;
        trace.steps.reserve(runs.rows() * trace.stride());
        for run in runs.iter() {
            tracker.start(data, run.series, run.rows.start);
            for row in run.rows.clone() {
                tracker.follow(data, run.series, row, &mut buffer)?;
                let Some(filter) = &tracker.filter else { continue };
                [&tracker.variables, &filter.transition, &filter.updates]
                    .into_iter()
                    .for_each(|part| trace.steps.extend_from_slice(part));
                let updates = filter.updates.chunks_exact(size + 2);
                trace.misfit += updates.clone().map(|update| update[0] * update[0] / update[1]).sum::<f64>()
                    + updates.map(|update| update[1]).product::<f64>().ln();
            }
        }
        work::check().map(|()| trace)
    }

    fn stride(&self) -> usize {
        self.variables + self.size * self.size + self.channels * (self.size + 2)
    }

    /// For each run, each row's taps, transition and updates.
    fn runs(
        &self,
    ) -> impl Iterator<Item = impl DoubleEndedIterator<Item = (&[f64], &[f64], std::slice::ChunksExact<'_, f64>)>> {
        let mut rest = &self.steps[..];
        self.lengths.iter().map(move |length| {
            rest.split_off(..length * self.stride()).unwrap_or_default().chunks_exact(self.stride()).map(|step| {
                let (variables, step) = step.split_at(self.variables);
                let (transition, updates) = step.split_at(self.size * self.size);
                (variables, transition, updates.chunks_exact(self.size + 2))
            })
        })
    }

    /// The noise levels, each moved by the ratio of what a backward (smoothing) pass finds to what it expects.
    fn noise(&self, old: &Noise, floor: f64) -> Noise {
        let (size, channels) = (self.size, self.channels);
        let (mut measurement, mut process) = (vec![[0.0; 2]; channels], vec![[0.0; 2]; channels]);
        let (mut scratch, mut pulled) = (vec![0.0; size * size], vec![0.0; size]);
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        for run in self.runs() {
            let (mut pull, mut spread) = (vec![0.0; size], vec![0.0; size * size]);
            for (_, transition, updates) in run.rev() {
                for (c, update) in updates.enumerate().rev() {
                    let gain = &update[2..];
                    pulled.iter_mut().zip(spread.chunks_exact(size)).for_each(|(pulled, row)| *pulled = dot(row, gain));
                    let (found, expected) =
                        (update[0] / update[1] - dot(gain, &pull), 1.0 / update[1] + dot(gain, &pulled));
                    measurement[c] = [measurement[c][0] + found * found, measurement[c][1] + expected];
                    pull[c] += found;
                    for i in 0..size {
                        spread[c * size + i] -= pulled[i];
                        spread[i * size + c] -= pulled[i];
                    }
                    spread[c * (size + 1)] += expected;
                }
                (0..channels).for_each(|c| {
                    process[c] = [process[c][0] + pull[c] * pull[c], process[c][1] + spread[c * (size + 1)]]
                });
                (0..size).for_each(|i| pulled[i] = (0..size).map(|m| transition[m * size + i] * pull[m]).sum());
                pull.copy_from_slice(&pulled);
                sandwich(size, transition, true, &mut spread, &mut scratch);
            }
        }
        let moved = |old: f64, [found, expected]: [f64; 2], haste: f64| {
            if (found / expected).is_finite() {
                old * (found / expected).max(0.0).powf(haste).clamp(0.03, 30.0)
            } else {
                old
            }
        };
        let measurement: Vec<f64> =
            (0..channels).map(|c| moved(old.measurement[c], measurement[c], 1.0).max(floor).max(1e-24)).collect();
        let process = (0..channels)
            .map(|c| moved(old.process[c], process[c], HASTE).max(LEAST_PROCESS * measurement[c]))
            .collect();
        Noise { measurement, process }
    }

    /// The lower triangle of the Gram matrix of the surprises' sensitivities, with the surprises as a last row.
    fn normal(&self, form: &Form) -> Result<Mat<f64>> {
        let (monomials, size, features) = (form.layer.monomials()?, self.size, form.features());
        let (count, width) = (self.channels * features, self.channels * features + 1);
        let mut halves = [Mat::<f64>::zeros(width, width), Mat::zeros(width, width)];
        let mut flush = |rows: &mut Vec<f64>| {
            let parts = rows.chunks((rows.len() / width).div_ceil(2).max(1) * width).zip(&mut halves).collect();
            work::map(parts, rows.len() * width, |(rows, sum)| {
                let (rows, dense) =
                    (MatRef::from_column_major_slice(rows, width, rows.len() / width), BlockStructure::Rectangular);
                matmul(
                    sum.as_mut(),
                    BlockStructure::TriangularLower,
                    Accum::Add,
                    rows,
                    dense,
                    rows.transpose(),
                    dense,
                    1.0,
                    Par::Seq,
                );
                work::check()
            })?;
            rows.clear();
            Ok::<(), crate::Error>(())
        };
        let (mut rows, mut values) = (Vec::with_capacity((BUFFER + self.channels) * width), vec![1.0; features]);
        let (mut now, mut next) = (vec![0.0; size * count], vec![0.0; size * count]);
        for run in self.runs() {
            now.fill(0.0);
            for (variables, transition, updates) in run {
                for (m, term) in monomials.terms.iter().enumerate().skip(1) {
                    values[m] = values[term.parent as usize] * variables[term.last as usize];
                }
                vectorized!(|_simd| {
                    next.fill(0.0);
                    for (i, (next, slopes)) in
                        next.chunks_exact_mut(count).zip(transition.chunks_exact(size)).enumerate()
                    {
                        if i < self.channels {
                            next[i * features..][..features].copy_from_slice(&values);
                        }
                        for (now, &slope) in now.chunks_exact(count).zip(slopes) {
                            add_scaled(next, slope, now);
                        }
                    }
                    for (c, update) in updates.enumerate() {
                        let (start, deviation) = (rows.len(), update[1].sqrt());
                        rows.resize(start + count, 0.0);
                        add_scaled(&mut rows[start..], 1.0 / deviation, &next[c * count..]);
                        for (next, gain) in next.chunks_exact_mut(count).zip(&update[2..]) {
                            add_scaled(next, -gain * deviation, &rows[start..]);
                        }
                        rows.push(update[0] / deviation);
                    }
                });
                std::mem::swap(&mut now, &mut next);
                if rows.len() >= BUFFER * width {
                    flush(&mut rows)?;
                }
            }
        }
        flush(&mut rows)?;
        Ok(&halves[0] + &halves[1])
    }
}

#[inline(always)]
fn add_scaled(to: &mut [f64], scale: f64, from: &[f64]) {
    if scale != 0.0 {
        to.iter_mut().zip(from).for_each(|(to, from)| *to += scale * from);
    }
}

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
            let measurement = laws[0]
                .noise
                .as_ref()
                .map_or(0.0, |noise| noise.measurement.iter().sum::<f64>() / frame.channels as f64);
            trials.push(Trial { laws, alpha: alpha * measurement, penalty, calm: false, score });
        }
        if best(&trials).is_some_and(|best| best.form().shape().p + PATIENCE <= p) {
            break;
        }
    }
    Ok(trials)
}
