//! Fits a chosen model on all the data, and steadies it.

use super::Ngrc;
use super::data::{Data, SERIES, Usable};
use super::identify::Estimate;
use super::knowledge::{Knowledge, OfRows};
use super::law::{Form, Law};
use super::sample::{FILTERED, sample};
use super::tether::{runs_away, stabilise};
use super::trial::{Ground, Trial, calmed};
use crate::device::Device;
use crate::error::Result;
use crate::ridge::{Ridge, Rows, Sums, Triangle};
use crate::series::Runs;

/// The ridge solution over `runs`, what it learned, and its training error.
pub(crate) fn regress(
    form: &Form,
    fenced: bool,
    penalty: Vec<f64>,
    data: &Data,
    runs: &Runs,
    device: Device,
) -> Result<(Law, Knowledge, f64)> {
    form.regress_on(data, runs, form.frame.channels, device, |rows| solved(form, fenced, penalty, rows))
}

/// The same over any row source.
pub(crate) fn solved(form: &Form, fenced: bool, penalty: Vec<f64>, rows: &dyn Rows) -> Result<(Law, Knowledge, f64)> {
    let solution = Ridge::default().solve_with(rows, &penalty)?;
    Ok((
        form.law(solution.weights.as_ref(), fenced, None),
        Knowledge { penalty, of_rows: OfRows::Sums(solution.sums) },
        solution.report.rmse,
    ))
}

/// Fits a trial's model on all the data, and tethers it. Gives its `alpha`, and the share of long rollouts that escape.
pub(crate) fn refit(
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
        let data = all.or_copy(&part);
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
