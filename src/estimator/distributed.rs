//! A fit on data that lies in pieces, here or on other machines, which are one more row source.
//!
//! Around each cut in a series, the rows within a window's reach make a short piece of their own. Every
//! window then lies whole in exactly one piece, and a worker needs to know nothing of its neighbours.

use std::ops::Range;
use std::sync::Arc;

use faer::MatRef;

pub(crate) use super::data::Excerpt;
use super::data::SERIES;
use super::forecaster::{Choice, Forecaster, KEPT_ROWS, kept_of};
use super::frame::{Bend, Frame, warped};
use super::knowledge::Knowledge;
use super::law::{Form, Law};
use super::pass::{Outcome, Pass, changed, given};
use super::refit::solved;
use super::roll::{SPIN_UP, Start};
use super::sample::{FILTERED, SAMPLE_VALUES, joined, stretches};
use super::settings::Ngrc;
use super::tether::{runs_away, stabilise};
use crate::device::Device;
use crate::error::{Error, Result, counted, require};
use crate::ridge::{Design, Factor, Gradient, Moments, Ridge, Rows};
use crate::series::{Run, Runs};

/// The most rows that are fetched to bridge a gap at the end of a series.
const LONGEST_BRIDGE: usize = 1 << 20;

/// The fewest rows that are fetched for a search, however wide they are.
const LEAST_SAMPLE: usize = 800;

/// Where the data lies.
pub(crate) trait Cluster: Sync {
    /// The rows in each series.
    fn lengths(&self) -> &[usize];

    /// Runs `pass` on some or all of the pieces for windows of this `reach`, and merges the outcomes in order.
    fn run(&self, pass: &Pass, reach: usize, pieces: Option<Range<usize>>) -> Result<Outcome>;

    /// Each run as a series of its own.
    fn fetch(&self, runs: &[Run]) -> Result<Excerpt>;
}

/// The cluster as the solver sees it.
struct Remote<'a> {
    cluster: &'a dyn Cluster,
    form: &'a Form,
    design: &'a Design,
    device: Device,
    windows: usize,
}

impl Remote<'_> {
    fn run(&self, pass: Pass) -> Result<Outcome> {
        self.cluster.run(&pass, self.form.reach(), None)
    }
}

impl Rows for Remote<'_> {
    fn design(&self) -> &Design {
        self.design
    }

    fn count(&self) -> usize {
        self.windows
    }

    fn moments(&self) -> Result<Moments> {
        Ok(given!(Moments, self.run(Pass::Moments(self.form.clone(), self.device.to_string()))?))
    }

    fn gradient(&self, weights: MatRef<f64>) -> Result<Gradient> {
        Ok(given!(Gradient, self.run(Pass::Gradient(self.form.law(weights, false, None)))?))
    }

    fn factor(&self) -> Result<Factor> {
        Ok(given!(Factor, self.run(Pass::Factor(self.form.clone()))?))
    }
}

/// A survey that found enough to fit.
struct Census<'a> {
    cluster: &'a dyn Cluster,
    settings: &'a Ngrc,
    frame: Arc<Frame>,
    reach: usize,
    gaps: usize,
    /// The windows before each piece, and then all of them.
    before: Vec<usize>,
}

impl<'a> Census<'a> {
    fn of(cluster: &'a dyn Cluster, settings: &'a Ngrc, reach: usize, bends: Vec<Option<Bend>>) -> Result<Self> {
        let longest = cluster.lengths().iter().copied().max().unwrap_or(0);
        let too_few = || {
            Error::Invalid(format!(
                "series has {}, but the fit needs at least {} rows without a gap; pass more rows, or fill some gaps",
                counted(longest, "row"),
                reach.saturating_add(2)
            ))
        };
        if longest <= reach {
            return Err(too_few());
        }
        let survey =
            given!(Survey, cluster.run(&Pass::Survey { reach, settings: settings.clone(), bends }, reach, None)?);
        let mut before = vec![0];
        survey.windows.iter().enumerate().for_each(|(piece, windows)| before.push(before[piece] + windows));
        let frame = survey.frame.filter(|_| before[before.len() - 1] >= 2).ok_or_else(too_few)?;
        Ok(Self { cluster, settings, frame: Arc::new(frame), reach, gaps: survey.gaps, before })
    }

    fn windows(&self) -> usize {
        self.before[self.before.len() - 1]
    }

    /// This one, unless it was taken for other windows or in other units than `form` has.
    fn for_form(self, form: &Form) -> Result<Self> {
        match form.reach() == self.reach && form.frame.bends.is_empty() {
            true => Ok(self),
            false => Self::of(self.cluster, self.settings, form.reach(), form.frame.bends.clone()),
        }
    }

    /// About `rows` of the data, taken as a fit on one machine takes them. Only the pieces that hold them are read.
    fn sample(&self, rows: usize) -> Result<Excerpt> {
        let (cluster, all, mut picked) = (self.cluster, 0..self.windows(), Vec::new());
        for stretch in stretches(all.end, cluster.lengths().len(), rows).unwrap_or_else(|| vec![all]) {
            let first = self.before.partition_point(|&before| before <= stretch.start) - 1;
            let pieces = first..self.before.partition_point(|&before| before < stretch.end);
            let windows = cluster.run(&Pass::Windows { reach: self.reach }, self.reach, Some(pieces))?;
            let runs: Runs = given!(Windows, windows).into_iter().map(|(series, rows)| Run { series, rows }).collect();
            picked.extend(runs.within(stretch.start - self.before[first]..stretch.end - self.before[first]));
        }
        picked.sort_by_key(|run| (run.series, run.rows.start));
        cluster.fetch(&joined(picked.into_iter(), self.reach))
    }

    /// The ridge solution over the whole cluster, what it learned, and its training error.
    fn regress(
        &self,
        form: &Form,
        fenced: bool,
        penalty: impl FnOnce(&Design) -> Vec<f64>,
    ) -> Result<(Law, Knowledge, f64)> {
        let mut no_rows = Excerpt::new(form.frame.widths(true));
        form.regress(&no_rows.begin().data(), &Runs::default(), |local| {
            let (design, penalty) = (local.design(), penalty(local.design()));
            let remote =
                Remote { cluster: self.cluster, form, design, device: self.settings.device, windows: self.windows() };
            solved(form, fenced, penalty, &remote)
        })
    }
}

/// The end of each series, from before its last complete window.
fn tails(cluster: &dyn Cluster, law: &Law) -> Result<Excerpt> {
    let lengths = cluster.lengths();
    let kept = kept_of(law, KEPT_ROWS, lengths.len(), lengths.iter().copied().max().unwrap_or(0));
    let least = law.form.reach() + if law.noise.is_some() { SPIN_UP } else { 0 };
    let tail = |series: usize, rows| Run { series, rows: lengths[series].saturating_sub(rows)..lengths[series] };
    let mut runs: Vec<Run> = (0..lengths.len()).map(|series| tail(series, kept(series).max(least) + 1)).collect();
    loop {
        let (tails, mut done) = (cluster.fetch(&runs)?, true);
        let data = tails.data();
        for run in runs.iter_mut().filter(|run| run.rows.start > 0 && run.rows.len() < LONGEST_BRIDGE) {
            if !law.frame().infers && law.pick_up(&data, Start { series: run.series, row: run.rows.len() }).is_none() {
                (*run, done) = (tail(run.series, LONGEST_BRIDGE.min(16 * run.rows.len())), false);
            }
        }
        if done {
            return Ok(tails);
        }
    }
}

impl Ngrc {
    /// As [`fit`](Self::fit), on data that stays where it is.
    pub(crate) fn fit_on(&self, cluster: &dyn Cluster) -> Result<Forecaster> {
        let (settings, lengths) = (self.checked()?, cluster.lengths());
        require!(!lengths.is_empty(), "series holds no series; pass at least one");
        let census = Census::of(cluster, &settings, settings.lag().saturating_add(1), Vec::new())?;
        let sampled = FILTERED.min(2 * SAMPLE_VALUES / census.frame.width()).max(LEAST_SAMPLE).max(8 * census.reach);
        let rows: usize = lengths.iter().sum();
        if settings.fixed().is_none() && rows <= sampled {
            let all: Vec<Run> = lengths.iter().enumerate().map(|(series, &end)| Run { series, rows: 0..end }).collect();
            return settings.fit_within(cluster.fetch(&all)?.data(), None);
        }
        let (census, law, knowledge, alpha, choice) = if let Some((shape, alpha)) = settings.fixed() {
            let form = Form::new(census.frame.clone(), shape)?;
            Ridge::afford(form.features(), 0.0)?;
            let (census, ridge) = (census.for_form(&form)?, Ridge { alpha, ..Ridge::default() });
            let (law, knowledge, _) = census.regress(&form, false, |design| ridge.penalty(design))?;
            (census, law, knowledge, alpha, None)
        } else {
            let sample = census.sample(sampled)?;
            let found = Arc::unwrap_or_clone(settings.fit_within(sample.data(), Some(census.frame.clone()))?.fitted);
            let census = census.for_form(&found.law.form)?;
            let (law, knowledge, escapes) = refit(&census, &sample, found.law, found.knowledge)?;
            let updated = |choice: Choice| Choice { escapes: escapes.unwrap_or(choice.escapes), rows, ..choice };
            (census, law, knowledge, found.alpha, found.choice.map(Arc::unwrap_or_clone).map(updated))
        };
        let tails = tails(cluster, &law)?;
        let (data, usable) = (tails.data(), tails.data().usable(SERIES)?);
        let mut model = Forecaster::new(settings.clone(), law, knowledge, alpha, choice, &data, &usable);
        let fitted = Arc::make_mut(&mut model.fitted);
        (fitted.rows, fitted.windows, fitted.gaps) = (rows, census.windows(), census.gaps);
        Ok(model)
    }
}

/// Fits the sample's winner on all the data. If it is tethered anew, gives the share of long rollouts that escape.
fn refit(census: &Census, sample: &Excerpt, law: Law, knowledge: Knowledge) -> Result<(Law, Knowledge, Option<f64>)> {
    // A warped frame is the sample's. Its scaling stays, since the penalty and the intervals belong to it.
    let form = Form { frame: Arc::new(law.frame().extended(&census.frame, 0.0, false)?), ..law.form.clone() };
    let sampled = (form.law(law.matrix().as_ref(), law.fenced, law.noise.clone()), knowledge, None);
    // The sample has as many rows as any fit through a filter takes. A model that had to be drawn toward the mean
    // holds its penalty among its rows, where it cannot be carried over to others.
    let drawn = law.noise.is_none() && census.settings.alpha.is_none() && sampled.1.penalty.iter().all(|&p| p == 0.0);
    if law.noise.is_some() || drawn {
        return Ok(sampled);
    }
    let (law, knowledge, residual) = census.regress(&form, law.fenced, |_| sampled.1.penalty.clone())?;
    let copy = warped(&sample.data(), &form.frame.bends)?;
    let data = copy.as_ref().unwrap_or(sample).data();
    let usable = data.usable(SERIES)?;
    if law.fenced {
        let (law, knowledge, escapes) = stabilise(&data, &usable, law, knowledge, residual)?;
        return Ok((law, knowledge, Some(escapes)));
    }
    let wild = census.settings.alpha.is_none() && runs_away(&law, &data, &usable)?;
    Ok(if wild { sampled } else { (law, knowledge, None) })
}
