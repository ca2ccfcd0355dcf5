//! A searched fit: it sets up the validation, runs the search's stages, and refits the finalists.

use std::sync::Arc;

use super::Ngrc;
use super::data::{Data, SERIES, Usable};
use super::forecaster::{Candidate, Choice, Forecaster};
use super::frame::{Frame, Warp, warped};
use super::intervals::Calibration;
use super::knowledge::Knowledge;
use super::law::Law;
use super::refit::refit;
use super::sample::{MAX_LAG, SAMPLE, SAMPLE_VALUES, sample};
use super::search::{NOISE_LIKE, Search};
use super::trial::{Ground, Trial, best};
use super::validation::{Exam, Folds, MAX_HORIZON, is_recurrent};
use crate::error::{Error, Result, counted, require};
use crate::series::Runs;

/// The shortest rollouts that candidates are scored on, where the data allows.
const LEAST_HORIZON: usize = 16;

/// Candidates that are refitted in turn while each proves unstable.
const FINALISTS: usize = 5;

/// What a finalist is charged if all its long rollouts escape. More gives up accuracy for stability.
const ESCAPE: f64 = 5.0;

/// The one-step error, in deviations, above which a warp is worth a search of its own.
const ROUGH: f64 = 0.015;

impl Ngrc {
    pub(super) fn searched(
        &self,
        all: &Data,
        all_usable: &Usable,
        frame: Arc<Frame>,
        given_lag: usize,
    ) -> Result<Forecaster> {
        let part = sample(
            all,
            all_usable,
            SAMPLE.min(SAMPLE_VALUES / frame.width()).max(400).max(8 * given_lag),
            given_lag + 1,
        );
        let data = &all.or_copy(&part);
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
        let (first_exam, recurrent) = (exam(MAX_HORIZON)?, is_recurrent(data, usable, folds, 4)?);
        let mut ground = Ground { data, frame: &frame, usable, folds, exam: &first_exam, recurrent };

        let mut search = Search::new(self, lag);
        search.try_linear(ground)?;
        search.survey(ground)?;
        // Steps long after every forecast has failed tell the candidates apart no better than chance.
        let lasts = search.trials.iter().map(|trial| trial.score.held).fold(0.0, f64::max);
        let shorter = exam(((2.0 * lasts) as usize).clamp(LEAST_HORIZON, MAX_HORIZON))?;
        if 3 * shorter.horizon < 2 * first_exam.horizon && !search.solved(ground) {
            ground.exam = &shorter;
            search.rescore(ground)?;
        }
        search.climb(ground)?;
        // Only a series that is still badly predicted is worth warping.
        let rough = !frame.infers
            && frame.local.is_none()
            && best(&search.trials).is_some_and(|best| best.score.first[0] > ROUGH);
        let mut warps = Vec::new();
        for bends in [Warp::Sqrt, Warp::Log]
            .into_iter()
            .filter(|_| rough)
            .filter_map(|warp| frame.bends_for(warp, data, &usable.after(0)))
        {
            let copy = warped(all, &bends)?;
            let frame = Frame::of(&all.or_copy(&copy), &all_usable.after(0), self, bends)?;
            warps.extend(warped(data, &frame.bends)?.map(|copy| (Arc::new(frame), copy)));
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
        if search.looks_noisy(f64::INFINITY) {
            search.try_filters(leading)?;
        }
        if !search.looks_noisy(NOISE_LIKE) || best(&search.trials).is_none_or(|best| best.laws[0].noise.is_none()) {
            search.deepen(leading)?;
        }

        let mut winner: Option<(f64, &Trial, Law, Knowledge, f64, f64)> = None;
        let mut ranked = search.ranked(ground);
        for round in 0..if part.is_some() && all.rows() > 10 * SAMPLE { 1 } else { FINALISTS } {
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
            let copy = warped(all, &trial.form().frame.bends)?;
            let (law, knowledge, alpha, escapes) =
                refit(trial, ground_of(trial), &all.or_copy(&copy), all_usable, self, 3)?;
            let merit = trial.merit() + ESCAPE * escapes;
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
