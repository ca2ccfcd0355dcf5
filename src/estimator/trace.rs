//! A filter's pass over some data, and what it says about the noise and the weights.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef, Par};

use super::data::Data;
use super::filter::{Noise, sandwich};
use super::law::{Form, Law};
use super::tracker::Tracker;
use crate::error::Result;
use crate::kernels::vectorized;
use crate::series::Runs;
use crate::work;

/// Rows of sensitivities that are multiplied at a time.
const BUFFER: usize = 1024;

/// Less process noise than this share of the measurement's would make the filter deaf to slow errors.
const LEAST_PROCESS: f64 = 1e-7;

/// The process noise converges slowly, so its steps are lengthened by this power.
const HASTE: f64 = 1.5;

/// A filter's pass over some data.
pub(super) struct Trace {
    /// For each row: the standardised taps, the transition, and the updates.
    steps: Vec<f64>,
    /// The rows in each run.
    lengths: Vec<usize>,
    /// Twice the negative log-likelihood.
    pub misfit: f64,
    variables: usize,
    size: usize,
    channels: usize,
}

impl Trace {
    pub fn of(law: &Law, data: &Data, runs: &Runs) -> Result<Self> {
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
    pub fn noise(&self, old: &Noise, floor: f64) -> Noise {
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
    pub fn normal(&self, form: &Form) -> Result<Mat<f64>> {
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
