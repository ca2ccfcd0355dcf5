//! A fit on data that lies in pieces on other machines, which are one more row source.
//!
//! Around each cut in a series, the rows within a window's reach make a short piece of their own. Every
//! window then lies whole in exactly one piece, and a worker needs to know nothing of its neighbours.

use std::ops::Range;
use std::sync::Arc;

use faer::MatRef;
use serde::{Deserialize, Serialize};

pub(crate) use super::data::Excerpt;
use super::data::{Data, SERIES};
use super::forecaster::{Choice, Forecaster, KEPT_ROWS, KEPT_VALUES};
use super::frame::{Bend, Frame, warped};
use super::knowledge::{Knowledge, OfRows};
use super::law::{Form, Law};
use super::roll::{SPIN_UP, Start};
use super::sample::{FILTERED, SAMPLE_VALUES, joined, stretches};
use super::settings::Ngrc;
use super::tether::{runs_away, stabilise};
use crate::device::Device;
use crate::error::{Error, Result, counted, require};
use crate::ridge::{Design, Factor, Gradient, Merge, Moments, Ridge, Rows};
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

/// What a worker is asked to do with a piece.
#[derive(Serialize, Deserialize)]
pub(crate) enum Pass {
    Survey {
        reach: usize,
        settings: Ngrc,
        bends: Vec<Option<Bend>>,
    },
    Windows {
        reach: usize,
    },
    /// With the name of the device that sums them.
    Moments(Form, String),
    Gradient(Law),
    Factor(Form),
}

/// What it answers.
#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Nothing,
    Survey(Box<Survey>),
    /// Each run's series and rows.
    Windows(Vec<(usize, Range<usize>)>),
    Moments(Moments),
    Gradient(Gradient),
    Factor(Factor),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    /// None if no row is usable.
    frame: Option<Frame>,
    gaps: usize,
    /// In each piece.
    windows: Vec<usize>,
}

/// The part of the data that a worker holds.
pub(crate) struct Piece<'a> {
    pub data: Data<'a>,
    /// Where its first series and row lie in the whole.
    pub origin: (usize, usize),
    /// Whether it lies across a cut, so that its rows are also in other pieces.
    pub seam: bool,
}

impl Pass {
    pub fn run(&self, Piece { data, origin, seam }: &Piece) -> Result<Outcome> {
        match self {
            Self::Survey { settings, .. } => settings.check_columns(data)?,
            _ => data.check_shape(data.widths(), SERIES)?,
        }
        let usable = data.usable(SERIES)?;
        let regress = |form: &Form, device, pass: &dyn Fn(&dyn Rows) -> Result<Outcome>| {
            if data.widths()[..3] != form.frame.widths(true)[..3] {
                return Err(changed());
            }
            let (runs, copy) = (usable.after(form.reach()), warped(data, &form.frame.bends)?);
            let data = copy.as_ref().map_or_else(|| data.clone(), Excerpt::data);
            match runs.rows() {
                0 => Ok(Outcome::Nothing),
                _ => form.regress_on(&data, &runs, form.frame.channels, device, |rows| pass(rows)),
            }
        };
        match self {
            Self::Survey { reach, settings, bends } => {
                let (rows, copy) = (usable.after(0), warped(data, bends)?);
                let data = copy.as_ref().map_or_else(|| data.clone(), Excerpt::data);
                let frame = (!seam && rows.rows() > 0).then(|| Frame::of(&data, &rows, settings, bends.clone()));
                let (gaps, windows) = (if *seam { 0 } else { usable.gaps }, vec![usable.after(*reach).rows()]);
                Ok(Outcome::Survey(Box::new(Survey { frame: frame.transpose()?, gaps, windows })))
            }
            Self::Windows { reach } => {
                let placed = |run: &Run| (origin.0 + run.series, origin.1 + run.rows.start..origin.1 + run.rows.end);
                Ok(Outcome::Windows(usable.after(*reach).iter().map(placed).collect()))
            }
            Self::Moments(form, device) => regress(form, device.parse()?, &|rows| rows.moments().map(Outcome::Moments)),
            Self::Gradient(law) => {
                regress(&law.form, Device::Cpu, &|rows| rows.gradient(law.matrix().as_ref()).map(Outcome::Gradient))
            }
            Self::Factor(form) => regress(form, Device::Cpu, &|rows| rows.factor().map(Outcome::Factor)),
        }
    }
}

fn changed() -> Error {
    Error::Invalid("data changed between passes; persist it, or make it deterministic".into())
}

/// The value inside the kind of outcome that a pass must give.
macro_rules! expect {
    ($kind:ident, $outcome:expr) => {
        match $outcome {
            Outcome::$kind(value) => value,
            _ => return Err(changed()),
        }
    };
}

impl Merge for Outcome {
    fn merge(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Survey(a), b) => Self::Survey(Box::new(a.merge(*expect!(Survey, b))?)),
            (Self::Windows(a), b) => Self::Windows([a, expect!(Windows, b)].concat()),
            (Self::Moments(a), b) => Self::Moments(a.merge(expect!(Moments, b))?),
            (Self::Gradient(a), b) => Self::Gradient(a.merge(expect!(Gradient, b))?),
            (Self::Factor(a), b) => Self::Factor(a.merge(expect!(Factor, b))?),
        })
    }
}

impl Merge for Survey {
    fn merge(mut self, other: Self) -> Result<Self> {
        self.windows.extend(other.windows);
        let frame = match (self.frame, other.frame) {
            (Some(a), Some(b)) => {
                // `extended` keeps the targets' units, which here have yet to be settled.
                let targets = |frame: &Frame| Frame { inputs: frame.target.clone(), ..frame.clone() };
                let target = targets(&a).extended(&targets(&b), 1.0, true)?.inputs;
                let mut frame = Frame { target, ..a.extended(&b, 1.0, true)? };
                if !frame.infers {
                    frame.target.deviation = frame.inputs.deviation[..frame.channels].to_vec();
                }
                Some(frame)
            }
            (a, b) => a.or(b),
        };
        Ok(Self { frame, gaps: self.gaps + other.gaps, windows: self.windows })
    }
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
        Ok(expect!(Moments, self.run(Pass::Moments(self.form.clone(), self.device.to_string()))?))
    }

    fn gradient(&self, weights: MatRef<f64>) -> Result<Gradient> {
        Ok(expect!(Gradient, self.run(Pass::Gradient(self.form.law(weights, false, None)))?))
    }

    fn factor(&self) -> Result<Factor> {
        Ok(expect!(Factor, self.run(Pass::Factor(self.form.clone()))?))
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
            expect!(Survey, cluster.run(&Pass::Survey { reach, settings: settings.clone(), bends }, reach, None)?);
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
            let runs: Runs = expect!(Windows, windows).into_iter().map(|(series, rows)| Run { series, rows }).collect();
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
            let solution = Ridge::default().solve_with(&remote, &penalty)?;
            let law = form.law(solution.weights.as_ref(), fenced, None);
            Ok((law, Knowledge { penalty, of_rows: OfRows::Sums(solution.sums) }, solution.report.rmse))
        })
    }
}

/// The end of each series, from before its last complete window.
fn tails(cluster: &dyn Cluster, law: &Law) -> Result<Excerpt> {
    let lengths = cluster.lengths();
    let kept = KEPT_ROWS.min(KEPT_VALUES / law.frame().width());
    let least = (kept / lengths.len()).max(law.form.reach() + if law.noise.is_some() { SPIN_UP } else { 0 }) + 1;
    let tail = |series: usize, rows| Run { series, rows: lengths[series].saturating_sub(rows)..lengths[series] };
    let mut runs: Vec<Run> = (0..lengths.len()).map(|series| tail(series, least)).collect();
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
