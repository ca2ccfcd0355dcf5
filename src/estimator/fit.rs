//! A whole fit: check the data, search on it or on a part of it, and fit the winner on all of it.

use std::sync::Arc;

use super::data::{Data, Excerpt, SERIES, Usable};
use super::forecaster::{Candidate, Choice, Forecaster};
use super::frame::{Frame, Warp, warped};
use super::identify::Estimate;
use super::intervals::Calibration;
use super::knowledge::{Knowledge, OfRows};
use super::law::{Form, Law};
use super::search::Search;
use super::shards::Shards;
use super::tether::{runs_away, stabilise};
use super::trial::{Ground, Trial, best, calmed};
use super::validation::{Exam, Folds, MAX_HORIZON, is_recurrent};
use super::{Ngrc, knob};
use crate::error::{Error, Result, counted, require};
use crate::gpu::Device;
use crate::ridge::{Ridge, Rows, Sums, Triangle};
use crate::series::{Run, Runs};
use crate::work;

/// The rows that a search sees, in at most so many stretches. More would choose a little better, and take longer.
const SAMPLE: usize = 12_000;
pub(crate) const SAMPLE_VALUES: usize = 1 << 20;
const STRETCHES: usize = 4;

/// The most rows that a model is fitted to through its filter, which costs a thousand times plain regression.
pub(crate) const FILTERED: usize = 24_000;

/// The fewest windows that a search can train and validate on.
const LEAST_WINDOWS: usize = 9;

/// The longest lag that a search tries of its own accord.
const MAX_LAG: usize = 200;

/// The shortest rollouts that candidates are scored on, where the data allows.
const LEAST_HORIZON: usize = 16;

/// Candidates that are refitted in turn while each proves unstable.
const FINALISTS: usize = 5;

/// Refuses data with fewer than `least` windows.
fn check_rows(data: &Data, usable: &Usable, reach: usize, least: usize, needer: &str) -> Result<()> {
    let (windows, rows, channels) = (usable.after(reach).rows(), data.longest(), data.widths()[0]);
    let remedy = match (usable.gaps, channels > rows) {
        (_, true) => "it looks transposed: time comes before channels".into(),
        (0, _) if data.weights.is_some() => "pass more rows, or give more of them weight".into(),
        (0, _) => "pass more rows".into(),
        (gaps, _) => format!("pass more rows, or fill some of its {}", counted(gaps, "gap")),
    };
    require!(
        windows >= least,
        "series has {} of {}, but {needer} needs at least {} rows without a gap; {remedy}",
        counted(rows, "row"),
        counted(channels, "channel"),
        reach + least
    );
    Ok(())
}

/// About `rows` of long data, in stretches spread over it. The last ends where the data does.
fn sample(data: &Data, usable: &Usable, rows: usize, reach: usize) -> Option<Excerpt> {
    let runs = usable.after(reach);
    let picked = stretches(runs.rows(), data.series.len(), rows)?.into_iter().flat_map(|stretch| runs.within(stretch));
    Some(Excerpt::of(data, data.widths(), joined(picked, reach).into_iter()))
}

/// Where `rows` of more `windows` are taken from.
pub(crate) fn stretches(windows: usize, series: usize, rows: usize) -> Option<Vec<std::ops::Range<usize>>> {
    let count = if series > 1 { series.clamp(STRETCHES, 4 * STRETCHES) } else { STRETCHES };
    let (length, first) = (rows / count, |i| (windows - rows / count) * i / (count - 1));
    (windows > rows).then(|| (0..count).map(|i| first(i)..first(i) + length).collect())
}

/// The rows behind some runs of windows, with near ones joined.
pub(crate) fn joined(runs: impl Iterator<Item = Run>, reach: usize) -> Vec<Run> {
    let mut pieces: Vec<Run> = Vec::new();
    for run in runs {
        match pieces.last_mut() {
            Some(last) if last.series == run.series && run.rows.start <= last.rows.end + reach + MAX_LAG => {
                last.rows.end = run.rows.end
            }
            _ => pieces.push(Run { series: run.series, rows: run.rows.start - reach..run.rows.end }),
        }
    }
    pieces
}

impl Ngrc {
    /// Chooses whatever settings are open, and fits a model.
    ///
    /// See [`Ngrc`] for an example.
    pub fn fit<'a>(&self, data: impl Into<Data<'a>>) -> Result<Forecaster> {
        let data = data.into();
        match self.fixed().is_none().then(|| Shards::if_needed(&data)).flatten() {
            // The whole is checked first, so that a message counts rows from its start.
            Some(shards) => {
                self.check_columns(&data).and_then(|()| data.usable(SERIES)).and_then(|_| self.fit_on(&shards))
            }
            None => self.fit_within(data, None),
        }
    }

    /// Refuses data whose parts do not suit each other, or the settings.
    pub(crate) fn check_columns(&self, data: &Data) -> Result<()> {
        let widths = data.widths();
        data.check_shape([widths[0], widths[1], widths[2], widths[3].min(1)], SERIES)?;
        if let Some(neighbors) = self.neighbors {
            require!(
                data.y.is_none(),
                "a model with neighbors forecasts its sites, and cannot infer y; leave one of them out"
            );
            require!(
                neighbors < widths[0].div_ceil(2),
                "neighbors={neighbors} spans more sites than the {} of series; lower it",
                counted(widths[0], "channel")
            );
        }
        Ok(())
    }

    /// As [`fit`](Self::fit). If `data` is a sample, `frame` is that of the whole.
    pub(crate) fn fit_within(&self, data: Data, frame: Option<Arc<Frame>>) -> Result<Forecaster> {
        let settings = self.checked()?;
        let widths = data.widths();
        settings.check_columns(&data)?;
        let usable = data.usable(SERIES)?;
        let fewest = |values: &Option<Vec<usize>>| values.as_ref().map_or(1, |values| values[0]);
        let most = |values: &Option<Vec<usize>>| values.iter().flatten().copied().max().unwrap_or(1);
        let lag = settings.lag();
        let (fixed, reach) = (settings.fixed(), lag.saturating_add(1));
        let needer = if lag > 0 { format!("k={}, s={}", most(&settings.k), most(&settings.s)) } else { "a fit".into() };
        crate::features::NgReservoir::builder(settings.local().map_or(widths[0], |local| local.span()) + widths[1])
            .k(fewest(&settings.k))
            .p(most(&settings.p))
            .build()?;
        check_rows(
            &data,
            &usable,
            reach.min(1 << 40),
            if fixed.is_some() { 2 } else { LEAST_WINDOWS.max(lag / 2) },
            &needer,
        )?;
        let own = || Frame::of(&data, &usable.after(0), &settings, Vec::new()).map(Arc::new);
        let frame = frame.map_or_else(own, Ok)?;
        let Some((shape, alpha)) = fixed else {
            return work::in_pool(|| settings.searched(&data, &usable, frame, lag));
        };
        let form = Form::new(frame, shape)?;
        Ridge::afford(form.features(), 0.0)?;
        let penalty = (0..form.features()).map(|column| if column == 0 { 0.0 } else { alpha }).collect();
        let (law, knowledge, _) = regress(&form, false, penalty, &data, &usable.after(form.reach()), settings.device)?;
        Ok(Forecaster::new(settings, law, knowledge, alpha, None, &data, &usable))
    }

    /// Fits a model to each of `many` in parallel. One that fails gives its error, and the others go on.
    ///
    /// ```
    /// use ndarray::s;
    ///
    /// let lorenz = ngrc::doctest::lorenz()?;
    /// let many = [lorenz.slice(s![..500, ..]).into(), lorenz.slice(s![..2, ..]).into()];
    /// let models = ngrc::Ngrc::new().k([2]).s([1]).p([2]).alpha([1e-6]).fit_each(&many)?;
    /// assert!(models[0].is_ok() && models[1].is_err());
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn fit_each(&self, many: &[Data]) -> Result<Vec<Result<Forecaster>>> {
        let (settings, stage) = (self.checked()?, work::Stage::begin("fitting series", many.len()));
        let fit = |data: &Data| match settings.fit(data.clone()) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            result => stage.advance(1).map(|()| result),
        };
        let shares = many.chunks(many.len().div_ceil(256).max(1)).collect();
        Ok(work::map(shares, usize::MAX, |share| share.iter().map(fit).collect::<Result<Vec<_>>>())?
            .into_iter()
            .flatten()
            .collect())
    }

    fn searched(&self, all: &Data, all_usable: &Usable, frame: Arc<Frame>, given_lag: usize) -> Result<Forecaster> {
        let part = sample(
            all,
            all_usable,
            SAMPLE.min(SAMPLE_VALUES / frame.width()).max(400).max(8 * given_lag),
            given_lag + 1,
        );
        let data = &part.as_ref().map_or_else(|| all.clone(), Excerpt::data);
        let usable = &data.usable(SERIES)?;
        // Every candidate is scored from the same starts, so the longest window must fit before most rows.
        let plentiful =
            |&lag: &usize| 4 * lag <= data.longest() && 2 * usable.after(lag + 1).rows() >= usable.after(1).rows();
        let lag = (0..=MAX_LAG).take_while(plentiful).last().unwrap_or(0).max(given_lag);
        let folds = &Folds::new(data, usable);
        let held: Vec<Runs> = (0..folds.len()).map(|fold| usable.within(lag + 1, folds.held(fold))).collect();
        require!(
            held.iter().any(|runs| runs.rows() > 0),
            "series has no window of {} rows without a gap in its later half, so nothing can be validated; fill some gaps, or lower k or s",
            lag + 2
        );
        let exam = |longest| {
            Exam::new(data, &held, longest, (0..frame.outputs()).map(|c| 1.0 / frame.target.scale(c)).collect())
        };
        let (first_exam, recurrent) = (exam(MAX_HORIZON), is_recurrent(data, usable, folds, 4)?);
        let mut ground = Ground { data, frame: &frame, usable, folds, exam: &first_exam, recurrent };

        let mut search = Search::new(self, lag);
        search.try_linear(ground)?;
        search.survey(ground)?;
        // Steps long after every forecast has failed tell the candidates apart no better than chance.
        let lasts = search.trials.iter().map(|trial| trial.score.held).fold(0.0, f64::max);
        let shorter = exam(((knob("HFAC", 2.0) * lasts) as usize).clamp(LEAST_HORIZON, MAX_HORIZON));
        if 3 * shorter.horizon < 2 * first_exam.horizon {
            ground.exam = &shorter;
            search.rescore(ground)?;
        }
        search.climb(ground)?;
        // Only a series that is still badly predicted is worth warping.
        let rough = !frame.infers
            && frame.local.is_none()
            && best(&search.trials).is_some_and(|best| best.score.first[0] > knob("ROUGH", 0.015));
        let mut warps = Vec::new();
        for bends in [Warp::Sqrt, Warp::Log]
            .into_iter()
            .filter(|_| rough)
            .filter_map(|warp| frame.bends_for(warp, data, &usable.after(0)))
        {
            let copy = warped(all, &bends);
            let frame = Frame::of(
                &copy.as_ref().map_or_else(|| all.clone(), Excerpt::data),
                &all_usable.after(0),
                self,
                bends,
            )?;
            warps.extend(warped(data, &frame.bends).map(|copy| (Arc::new(frame), copy)));
        }
        let views: Vec<Data> = warps.iter().map(|(_, copy)| copy.data()).collect();
        let mut grounds = vec![ground];
        for ((frame, _), data) in warps.iter().zip(&views) {
            grounds.push(Ground { data, frame, ..ground });
            search.try_linear(grounds[grounds.len() - 1])?;
            search.survey(grounds[grounds.len() - 1])?;
            search.climb(grounds[grounds.len() - 1])?;
        }
        let ground_of = |trial: &Trial| {
            grounds.iter().copied().find(|ground| Arc::ptr_eq(ground.frame, &trial.form().frame)).unwrap_or(ground)
        };
        let leading = best(&search.trials).map_or(ground, ground_of);
        // A filter also helps where the model, and not a sensor, makes the noise.
        if search.looks_noisy(knob("PEAKY", 1e9)) {
            search.try_filters(leading)?;
        }
        if !search.looks_noisy(2.0) || best(&search.trials).is_none_or(|best| best.laws[0].noise.is_none()) {
            search.deepen(leading)?;
        }

        let mut winner: Option<(f64, &Trial, Law, Knowledge, f64, f64)> = None;
        let mut ranked = search.ranked(ground);
        for round in
            0..if part.is_some() && all.rows() > 10 * SAMPLE { 1 } else { knob("FINAL", FINALISTS as f64) as usize }
        {
            // After a model that could not be tethered, one that never escaped in validation is the better bet.
            let steady = ranked.iter().position(|trial| trial.score.escapes == 0.0).filter(|_| round >= 2);
            let Some(trial) = (!ranked.is_empty()).then(|| ranked.remove(steady.unwrap_or(0))) else { break };
            if winner.as_ref().is_some_and(|winner| winner.0 <= trial.merit() || winner.5 == 0.0) {
                break;
            }
            ranked.retain(|other| {
                (other.form().layer.lags() != trial.form().layer.lags())
                    || 2 * other.form().features() <= trial.form().features()
            });
            let copy = warped(all, &trial.form().frame.bends);
            let (law, knowledge, alpha, escapes) = refit(
                trial,
                ground_of(trial),
                &copy.as_ref().map_or_else(|| all.clone(), Excerpt::data),
                all_usable,
                self,
                3,
            )?;
            let merit = trial.merit() + knob("ESCAPE", 6.0) * escapes;
            if winner.as_ref().is_none_or(|winner| merit < winner.0) {
                winner = Some((merit, trial, law, knowledge, alpha, escapes));
            }
        }
        let too_few = || {
            Error::Invalid(format!(
                "series has {}, too few for any of the given k, s and p; pass more rows",
                counted(all.rows(), "row")
            ))
        };
        let (_, trial, law, knowledge, alpha, escapes) = winner.ok_or_else(too_few)?;
        let calibration = (!frame.infers)
            .then(|| Calibration::of(&trial.laws, ground_of(trial).data, usable, folds, trial.score.first[1] < 1e-5));
        let calibration = match calibration {
            Some(Err(Error::Invalid(_))) => None,
            other => other.transpose()?,
        };
        let mut candidates: Vec<Candidate> = search.trials.iter().map(Candidate::of).collect();
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let choice = Choice {
            winner: Candidate::of(trial),
            linear: search.linear.as_ref().map(Candidate::of),
            candidates,
            horizon: ground.exam.horizon,
            rows: all.rows(),
            escapes,
            calibration,
        };
        Ok(Forecaster::new(self.clone(), law, knowledge, alpha, Some(choice), all, all_usable))
    }
}

/// The ridge solution over `runs`, what it learned, and its training error.
pub(crate) fn regress(
    form: &Form,
    fenced: bool,
    penalty: Vec<f64>,
    data: &Data,
    runs: &Runs,
    device: Device,
) -> Result<(Law, Knowledge, f64)> {
    let solution =
        form.regress_on(data, runs, form.frame.channels, device, |rows| Ridge::default().solve_with(rows, &penalty))?;
    Ok((
        form.law(solution.weights.as_ref(), fenced, None),
        Knowledge { penalty, of_rows: OfRows::Sums(solution.sums) },
        solution.report.rmse,
    ))
}

/// Fits a trial's model on all the data, and tethers it. Gives its `alpha`, and the share of long rollouts that escape.
fn refit(
    trial: &Trial,
    ground: Ground,
    all: &Data,
    usable: &Usable,
    settings: &Ngrc,
    retries: usize,
) -> Result<(Law, Knowledge, f64, f64)> {
    let (device, automatic) = (settings.device, settings.alpha.is_none());
    let (law, reach) = (trial.laws[trial.laws.len() - 1].clone(), trial.form().reach());
    let (law, knowledge, residual) = if law.noise.is_some() {
        let part = sample(all, usable, FILTERED, reach);
        let data = part.as_ref().map_or_else(|| all.clone(), Excerpt::data);
        let (estimate, normal) = Estimate {
            floor: law.noise.iter().flat_map(|noise| &noise.measurement).copied().fold(f64::INFINITY, f64::min) / 2.0,
            law,
            prior: trial.penalty.clone(),
        }
        .improved(&data, &data.usable(SERIES)?.after(reach), 2)?;
        (estimate.law, Knowledge::precision(normal.as_ref(), estimate.prior), 1.0)
    } else if trial.calm {
        return settle(trial, all, usable, trial.alpha);
    } else {
        regress(&law.form, law.fenced, trial.penalty.clone(), all, &usable.after(reach), device)?
    };
    if automatic && !law.fenced && runs_away(&law, all, usable)? {
        return settle(trial, all, usable, trial.alpha.max(1e-9));
    }
    let (law, knowledge, escapes) = if law.fenced {
        stabilise(ground.data, ground.usable, law, knowledge, residual)?
    } else {
        (law, knowledge, 0.0)
    };
    // A local model has no tethers, so a larger penalty must steady it.
    if escapes > 0.0 && automatic && ground.frame.local.is_some() && retries > 0 {
        let penalty = trial.penalty.iter().map(|penalty| 30.0 * penalty).collect();
        return refit(
            &Trial { alpha: 30.0 * trial.alpha, penalty, ..trial.clone() },
            ground,
            all,
            usable,
            settings,
            retries - 1,
        );
    }
    Ok((law, knowledge, trial.alpha, escapes))
}

/// Fits a trial's model with a penalty toward the mean, raised from `alpha` until its forecast does not run away.
fn settle(trial: &Trial, all: &Data, usable: &Usable, mut alpha: f64) -> Result<(Law, Knowledge, f64, f64)> {
    let (form, none) = (trial.form(), vec![0.0; trial.penalty.len()]);
    let rows = form.regress(all, &usable.after(form.reach()), |rows| rows.factor())?;
    loop {
        let factor = calmed(
            rows.clone(),
            &form.frame,
            &trial.penalty.iter().map(|penalty| penalty * (alpha / trial.alpha)).collect::<Vec<_>>(),
        )?;
        let law = form.law(Triangle::from_factor(factor.clone(), &none)?.weights(none.len()).as_ref(), false, None);
        if alpha > 1e9 || !runs_away(&law, all, usable)? {
            return Ok((law, Knowledge { penalty: none, of_rows: OfRows::Sums(Sums::Factor(factor)) }, alpha, 0.0));
        }
        alpha *= 5.0;
    }
}
