//! Rows that the model maps to themselves, by Newton's method from many starts.
//!
//! A polynomial has roots wherever nothing pinned it down, even just beside a thin attractor. So a root needs a
//! witness among the windows that the model knows: those of the rows that it kept, and of its own free runs. The
//! nearest one must be close, and must move as the linearisation at the root says. Beside an invented root the
//! polynomial bends sharply, and it does not.

use faer::Mat;
use ndarray::{Array2, ArrayView1, s};

use super::Probe;
use crate::error::{Result, require};
use crate::estimator::Forecaster;
use crate::estimator::frame::Frame;
use crate::work;

/// The steps of free run that stand in for the data, and the most series that they are shared among.
const STEPS: usize = 20_000;
const RUNS: usize = 16;

/// The steps before an escape that are not trusted.
const RUN_UP: usize = 200;

/// More starts find roots with smaller basins, and take longer.
const STARTS: usize = 512;
const ITERATIONS: usize = 60;

/// In deviations: the longest Newton step, the step that ends the iteration, and the gap between distinct roots.
const STRIDE: f64 = 0.5;
const CONVERGED: f64 = 1e-9;
const DISTINCT: f64 = 1e-4;

/// An increment, or a slope of one, that is below this is rounding error.
const FLAT: f64 = 1e-10;

/// The root mean square of the gaps between rows and one point, in deviations.
fn distance<'a>(frame: &Frame, rows: impl ExactSizeIterator<Item = &'a [f64]>, point: &[f64]) -> f64 {
    let count = (rows.len() * point.len()) as f64;
    let gaps =
        rows.flat_map(|row| row.iter().zip(point).enumerate().map(|(c, (a, b))| (a - b) / frame.inputs.scale(c)));
    (gaps.map(|gap| gap * gap).sum::<f64>() / count).sqrt()
}

impl Probe {
    /// The root that Newton's method reaches from `point`, and whether it is isolated. Constant channels stay put.
    fn root(&mut self, frame: &Frame, mut point: Vec<f64>, drivers: &[f64]) -> Result<Option<(Vec<f64>, bool)>> {
        let free: Vec<usize> = (0..frame.channels).filter(|&c| frame.inputs.deviation[c] > 0.0).collect();
        let (size, taps) = (free.len(), self.0.law.form.shape().k);
        for _ in 0..ITERATIONS {
            if size == 0 {
                return Ok(Some((point, true)));
            }
            work::check()?;
            super::fill(&mut self.0.window, point.iter().chain(drivers).copied().cycle());
            let next = self.0.predict()?;
            let moves = Mat::from_fn(size, 1, |i, _| (next[free[i]] - point[free[i]]) / frame.inputs.scale(free[i]));
            let slopes = Mat::from_fn(size, size, |i, j| {
                (0..taps).map(|tap| self.standard_slope(free[i], tap, free[j])).sum::<f64>()
            });
            let Some(svd) = (slopes.is_all_finite() && moves.is_all_finite()).then(|| slopes.svd().ok()).flatten()
            else {
                break;
            };
            // Far from zero, a step cannot be finer than the spacing of floats.
            let grain = free.iter().map(|&c| point[c].abs() / frame.inputs.scale(c)).fold(0.0, f64::max) * f64::EPSILON;
            let (along, gains) = (svd.U().transpose() * &moves, svd.S());
            let step =
                svd.V() * Mat::from_fn(size, 1, |i, _| if gains[i] > FLAT { along[(i, 0)] / gains[i] } else { 0.0 });
            let length = step.norm_max();
            if length < CONVERGED + grain || moves.norm_max() <= grain {
                let solved = (&moves - &slopes * &step).norm_max() < FLAT + grain;
                return Ok(solved.then_some((point, gains[size - 1] > FLAT)));
            }
            for (i, &c) in free.iter().enumerate() {
                point[c] -= step[(i, 0)] * (STRIDE / length).min(1.0) * frame.inputs.scale(c);
            }
        }
        Ok(None)
    }

    /// Whether the slopes at the root just found predict the step after `rows` better than standing still does.
    fn explains(&mut self, frame: &Frame, rows: &[f64]) -> Result<bool> {
        let (channels, root) = (frame.channels, self.0.window[..frame.channels].to_vec());
        for (slot, row) in self.0.window.chunks_exact_mut(frame.width()).zip(rows.rchunks_exact(channels)) {
            slot[..channels].copy_from_slice(row);
        }
        let mut linear = self.0.window[..channels].to_vec();
        let lags = self.0.law.form.layer.lags();
        for (output, tap, c) in ndarray::indices((channels, lags.len(), channels)) {
            linear[output] += self.slope(output, tap, c) * (self.0.window[lags[tap] * frame.width() + c] - root[c]);
        }
        let next = self.0.predict()?;
        let miss = |guess: &[f64]| distance(frame, [guess].into_iter(), next);
        Ok(miss(&linear) <= miss(&rows[rows.len() - channels..]) + CONVERGED)
    }
}

impl Forecaster {
    /// The fixed points near the data, one to a row and sorted, with each driver held at its value in `drivers`.
    ///
    /// One counts if its window is `within` so many deviations, in root mean square, of a window that the model
    /// knows, and its linearisation explains how that window moves. The rest are taken to be invented by the
    /// polynomial. 0.5 suits most data.
    ///
    /// ```
    /// let henon = ngrc::systems::Henon::default().sample(500, 100)?;
    /// let points = ngrc::Ngrc::new().k([1]).s([1]).p([2]).alpha([0.0]).fit(&henon)?.fixed_points(&[], 0.5)?;
    /// assert!(points.nrows() == 2 && (points[(1, 0)] - 0.631354).abs() < 1e-6);
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn fixed_points(&self, drivers: &[f64], within: f64) -> Result<Array2<f64>> {
        self.check_autonomous(drivers)?;
        require!(within > 0.0 && within.is_finite(), "within must be a positive number of deviations, got {within}");
        let (law, frame, known) = (self.law(), self.law().frame(), self.known_rows(drivers)?);
        let (channels, extent, lags) = (frame.channels, &frame.inputs.extent, law.form.layer.lags());
        let row = |index: usize| &known[index * channels..][..channels];
        let windows = law.form.reach() - 1..known.len() / channels;
        let gap = |a: &[f64], b: &[f64]| distance(frame, [a].into_iter(), b);
        let offset = |end: usize, point: &[f64]| distance(frame, lags.iter().map(|lag| row(end - lag)), point);

        let (mut probe, mut random) = (Probe::new(law)?, fastrand::Rng::with_seed(0));
        let (mut seen, mut found) = (Vec::<Vec<f64>>::new(), Vec::new());
        for start in 0..STARTS {
            work::check()?;
            let anywhere = |c: usize| {
                let (margin, share) = (within * frame.inputs.deviation[c], random.f64());
                (extent.min[c] - margin) * (1.0 - share) + (extent.max[c] + margin) * share
            };
            let point = match start % 2 {
                0 => row(start * windows.end / STARTS).to_vec(),
                _ => (0..channels).map(anywhere).collect(),
            };
            let Some((root, isolated)) = probe.root(frame, point, drivers)? else { continue };
            if seen.iter().any(|other| gap(other, &root) < DISTINCT) {
                continue;
            }
            let clamped: Vec<f64> = (0..channels).map(|c| root[c].max(extent.min[c]).min(extent.max[c])).collect();
            let outside = gap(&clamped, &root);
            // A linear map invents nothing, and a single variable has visited all of its range.
            let witness = if (self.p() == 1 && outside <= within) || (lags.len() * channels == 1 && outside == 0.0) {
                Some(None)
            } else {
                let near = windows.clone().map(|end| (end, offset(end, &root))).filter(|&(_, gap)| gap <= within);
                match near.min_by(|a, b| a.1.total_cmp(&b.1)) {
                    Some((end, _)) if probe.explains(frame, &known[..(end + 1) * channels])? => Some(Some(end)),
                    _ => None,
                }
            };
            if let Some(end) = witness {
                require!(
                    isolated,
                    "the model's fixed points form a line or a surface, so they cannot be listed; \
                     drop any channel that the others determine"
                );
                found.push((root.clone(), end));
            }
            seen.push(root);
        }
        // A window speaks only for the root that is nearest to it.
        let owns = |(root, end): &&(Vec<f64>, Option<usize>)| {
            end.is_none_or(|end| found.iter().all(|(other, _)| offset(end, other) >= offset(end, root)))
        };
        let mut kept: Vec<_> = found.iter().filter(owns).map(|(root, _)| root).collect();
        kept.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        let mut points = Array2::from_shape_fn((kept.len(), channels), |(i, c)| kept[i][c]);
        frame.unwarp(points.as_slice_mut().unwrap_or_default());
        Ok(points)
    }

    /// The kept rows and the free runs, in the model's units. NaN parts one from the next.
    fn known_rows(&self, drivers: &[f64]) -> Result<Vec<f64>> {
        let (law, frame, recent) = (self.law(), self.law().frame(), self.fitted.recent.data());
        let (mut rows, gap) = (Vec::new(), vec![f64::NAN; law.form.reach() * frame.channels]);
        for series in &recent.series.0 {
            series.for_each(|_, value| rows.push(value));
            rows.extend(&gap);
        }
        frame.warp(&mut rows);
        let (steps, fence) = (STEPS / recent.series.len().min(RUNS), frame.fence());
        for run in law.rolled(&self.released(drivers, RUNS, steps)?, steps)?.outer_iter() {
            let inside = |row: &ArrayView1<f64>| row.iter().zip(&fence).all(|(x, [low, high])| x > low && x < high);
            let lasted = run.rows().into_iter().take_while(inside).count();
            // The way out of a run that escapes is already off the data.
            let trusted = if lasted < steps { lasted.saturating_sub(RUN_UP) } else { lasted };
            rows.extend(run.slice(s![..trusted, ..]).iter().chain(&gap));
        }
        Ok(rows)
    }
}
