//! Decides which candidates to try, and in what order to trust them.
//!
//! It starts from the linear model and a ladder of tap counts, each at the highest degree that a small
//! budget of features allows. It climbs from the best through neighbouring taps and spacings, and
//! gives the leaders a large budget. Effort is counted and never timed, so the result is repeatable.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use super::Ngrc;
use super::identify;
use super::law::Shape;
use super::score::HOLDS;
use super::trial::{Ground, Trial, best};
use crate::error::Result;
use crate::work::{self, Stage};

const TAPS: [usize; 13] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32];
/// Taps and spacings for a first look. Close taps predict one step best, and a climb from them alone stalls.
const FIRST_TAPS: [usize; 7] = [1, 2, 3, 4, 6, 10, 16];
const FIRST_SPACED: [(usize, usize); 9] = [(2, 4), (3, 2), (3, 4), (3, 8), (4, 3), (4, 6), (6, 2), (6, 4), (8, 2)];
const SPACINGS: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];
const MAX_DEGREE: usize = 20;

/// Features for a first look at some taps, and for ever fewer leaders. A fit costs their square.
const SMALL: usize = 230;
const MEDIUM: usize = 500;
const LARGE: usize = 1100;

/// Rounds of climbing to neighbouring taps, and the leaders that each starts from.
const ROUNDS: usize = 3;
const CLIMBERS: usize = 2;

/// Noise has a root mean square within this factor of its median. A model's own errors gather in a few hard places.
pub(crate) const NOISE_LIKE: f64 = 2.0;

/// The most columns of a linear model.
const LINEAR: usize = 128;

/// What a nonlinear model must gain on the linear one, beyond doubt. On a trend it must gain far more,
/// since it will be used outside the range that it has seen.
const GAIN: [f64; 2] = [1.0, 0.03];

/// The standard errors that count as beyond doubt. On a short series the best of hundreds of candidates is often luck.
const DOUBTS: [f64; 2] = [1.0, 4.0];

pub(crate) struct Search<'a> {
    settings: &'a Ngrc,
    /// The longest lag that the held-out starts allow.
    lag: usize,
    pub trials: Vec<Trial>,
    /// The reference among the trials.
    pub linear: Option<Trial>,
    /// The highest degree that each choice of taps has had, in each frame.
    reached: BTreeMap<(usize, usize, usize), usize>,
    stage: Stage,
}

impl<'a> Search<'a> {
    pub fn new(settings: &'a Ngrc, lag: usize) -> Self {
        Self {
            settings,
            lag,
            trials: Vec::new(),
            linear: None,
            reached: BTreeMap::new(),
            stage: Stage::begin("searching", 30),
        }
    }

    /// The degrees to try with `k` taps, within a budget of features unless the user gave them.
    fn degrees(&self, ground: Ground, k: usize, s: usize, budget: usize) -> Vec<usize> {
        let rows =
            ground.usable.within(ground.frame.reach((k - 1) * s), ground.folds.before(0)).rows() * ground.sites();
        let within = |most: usize| move |&p: &usize| Shape { k, s, p }.features(ground.frame.tapped()) <= most;
        match &self.settings.p {
            Some(degrees) if self.settings.k.is_some() || k == 1 => degrees.clone(),
            Some(degrees) => degrees.iter().copied().filter(within(LARGE.min(rows / 2))).collect(),
            // Few close taps of many channels, or any of a local model, are worth a quadratic even over the budget.
            None => (2..=MAX_DEGREE)
                .take_while(|p| {
                    within(
                        if *p == 2 && ((s == 1 && k <= 4) || ground.frame.local.is_some()) {
                            budget.max(MEDIUM)
                        } else {
                            budget
                        }
                        .min(rows / 2),
                    )(p)
                })
                .collect(),
        }
    }

    /// Tries each choice of taps at the degrees within `budget` that it has not had yet.
    fn explore(&mut self, ground: Ground, taps: impl IntoIterator<Item = (usize, usize)>, budget: usize) -> Result<()> {
        let mut jobs = Vec::new();
        for (k, s) in
            taps.into_iter().map(|(k, s)| (k, if k == 1 { 1 } else { s })).filter(|&(k, s)| (k - 1) * s <= self.lag)
        {
            let mut degrees = self.degrees(ground, k, s, budget);
            let had = self.reached.entry((Arc::as_ptr(ground.frame).addr(), k, s)).or_insert(1);
            let top = degrees.last().copied().unwrap_or(0);
            degrees.retain(|&p| p > *had);
            *had = top.max(*had);
            jobs.extend((!degrees.is_empty()).then_some((Shape { k, s, p: top }, degrees)));
        }
        jobs.sort_by_key(|(shape, _)| std::cmp::Reverse(shape.features(ground.frame.tapped())));
        let explore = |(Shape { k, s, .. }, degrees): (Shape, Vec<usize>)| {
            let trials = ground.explore(k, s, &degrees, self.settings.alpha.as_deref())?;
            self.stage.advance(1).map(|()| trials)
        };
        let found = work::map(jobs, usize::MAX, explore)?;
        self.trials.extend(found.into_iter().flatten());
        Ok(())
    }

    /// Whether a candidate already predicts to the rounding of the data, so that none can do better.
    pub fn solved(&self, ground: Ground) -> bool {
        self.trials.iter().any(|trial| trial.score.first[0] <= ground.rounding())
    }

    /// The best shapes in this ground's frame, one for each choice of taps.
    fn leaders(&self, ground: Ground, count: usize) -> Vec<Shape> {
        let ours = |trial: &&Trial| Arc::ptr_eq(&trial.form().frame, ground.frame) && trial.laws[0].noise.is_none();
        let (mut ranked, mut seen): (Vec<&Trial>, _) = (self.trials.iter().filter(ours).collect(), BTreeSet::new());
        ranked.sort_by(|a, b| a.merit().total_cmp(&b.merit()));
        let nonlinear = |shape: &Shape| shape.p > 1 || self.settings.p.is_some();
        ranked
            .iter()
            .map(|trial| trial.form().shape())
            .filter(nonlinear)
            .filter(|shape| seen.insert((shape.k, shape.s)))
            .take(count)
            .collect()
    }

    /// Fits the linear reference. It is a candidate too, if the settings allow its shape.
    pub fn try_linear(&mut self, ground: Ground) -> Result<()> {
        let (Ngrc { k, s, p, alpha, .. }, width) = (self.settings, ground.frame.tapped());
        let allowed = p.as_ref().is_none_or(|degrees| degrees.contains(&1));
        let mut trials = Vec::new();
        for &s in s.as_deref().filter(|_| allowed).unwrap_or(&[1]) {
            let most = (self.lag / s + 1)
                .min(LINEAR / width)
                .min(ground.usable.after(1).rows() * ground.sites() / (4 * width))
                .max(1);
            let taps = match k.clone().filter(|_| allowed) {
                Some(given) => given,
                // Many channels on few rows need a penalty, which Akaike's criterion knows nothing of.
                None if most < 3 && width > 3 => {
                    (1..=3).filter(|k| *k == 1 || ((k - 1) * s <= self.lag && k * width <= MEDIUM)).collect()
                }
                None => vec![ground.linear(most, s, ground.data.rows() * ground.sites() < 8 * most * width)?],
            };
            for k in taps {
                trials.extend(ground.explore_linear(k, s, alpha.as_deref().filter(|_| allowed))?);
            }
        }
        self.linear = self.linear.take().or(best(&trials).cloned());
        self.trials.extend(trials.into_iter().filter(|_| allowed));
        Ok(())
    }

    /// Tries every choice of taps that the user gave, or else a first spread of them.
    pub fn survey(&mut self, ground: Ground) -> Result<()> {
        let Ngrc { k, s, p, .. } = self.settings;
        let mut taps: Vec<_> = k
            .as_deref()
            .unwrap_or(&FIRST_TAPS)
            .iter()
            .flat_map(|&k| s.as_deref().unwrap_or(&[1]).iter().map(move |&s| (k, s)))
            .collect();
        match (k, s) {
            (None, None) => taps.extend(FIRST_SPACED),
            (Some(k), None) => taps.extend(k.iter().map(|&k| (k, 4))),
            _ => {}
        }
        if self.solved(ground) && (k.is_none() || p.is_none()) { Ok(()) } else { self.explore(ground, taps, SMALL) }
    }

    /// Scores the best few trials of each choice of taps again, on a new exam, and drops the rest.
    pub fn rescore(&mut self, ground: Ground) -> Result<()> {
        let mut kept: BTreeMap<(usize, usize, bool), Vec<Trial>> = BTreeMap::new();
        self.trials.sort_by(|a, b| a.merit().total_cmp(&b.merit()));
        let given = self.settings.alpha.is_some() || self.settings.p.is_some();
        for trial in self.trials.drain(..) {
            let Shape { k, s, p } = trial.form().shape();
            let best = kept.entry((k, s, p == 1)).or_default();
            best.extend((best.len() < 3 || given || p == 1).then_some(trial));
        }
        let rescored =
            |trial: Trial| Ok(Trial { score: ground.exam.score(&trial.laws, ground.data, &mut Vec::new())?, ..trial });
        self.linear = self.linear.take().map(rescored).transpose()?;
        self.trials = work::map(kept.into_values().flatten().collect(), usize::MAX, rescored)?;
        Ok(())
    }

    /// Climbs from the leaders through neighbouring taps and spacings.
    pub fn climb(&mut self, ground: Ground) -> Result<()> {
        let (taps, spacings) =
            (self.settings.k.as_deref().unwrap_or(&TAPS), self.settings.s.as_deref().unwrap_or(&SPACINGS));
        let step = |ladder: &[usize], from: usize, by: isize| {
            ladder.get(ladder.iter().position(|&rung| rung == from)?.checked_add_signed(by)?).copied()
        };
        let around = |Shape { k, s, .. }| {
            [(0, 1), (0, -1), (1, 0), (-1, 0)]
                .into_iter()
                .filter_map(move |(dk, ds)| Some((step(taps, k, dk)?, step(spacings, s, ds)?)))
        };
        for _ in 0..ROUNDS {
            if !self.solved(ground) {
                self.explore(ground, self.leaders(ground, CLIMBERS).into_iter().flat_map(around), SMALL)?;
            }
        }
        Ok(())
    }

    /// Gives larger budgets to ever fewer leaders, as long as their best degree is near their highest.
    pub fn deepen(&mut self, ground: Ground) -> Result<()> {
        for (count, budget) in [(5, MEDIUM), (2, LARGE)] {
            let rising = |&Shape { k, s, p }: &Shape| {
                self.reached.get(&(Arc::as_ptr(ground.frame).addr(), k, s)).is_none_or(|&had| 4 * p + 4 >= 3 * had)
            };
            let mut taps: Vec<_> =
                self.leaders(ground, count).into_iter().filter(rising).map(|shape| (shape.k, shape.s)).collect();
            // If the channels are the whole state, one tap wins, but perhaps only at a high degree.
            let whole = ground.frame.channels > 1 && ground.frame.local.is_none() && !self.looks_noisy(NOISE_LIKE);
            if whole || self.leaders(ground, 1).is_empty() {
                taps.truncate(count.max(2) - 1);
                taps.push((self.settings.k.as_ref().map_or(1, |k| k[0]), self.settings.s.as_ref().map_or(1, |s| s[0])));
            }
            if !self.solved(ground) {
                self.explore(ground, taps, budget)?;
            }
        }
        Ok(())
    }

    /// Whether the best one-step errors look like noise: not tiny, and with a mean square near the median's, by this factor.
    pub fn looks_noisy(&self, factor: f64) -> bool {
        best(&self.trials)
            .is_some_and(|Trial { score, .. }| score.first[1] > 1e-4 && score.first[0] < factor * score.first[1])
    }

    /// Tries models that are fitted through a filter, which measurement noise does not bias.
    pub fn try_filters(&mut self, ground: Ground) -> Result<()> {
        let Ngrc { k, s, p, alpha, .. } = self.settings;
        if alpha.is_some()
            || s.as_ref().is_some_and(|s| !s.contains(&1))
            || ground.frame.infers
            || ground.data.weights.is_some()
            || !ground.recurrent
            || ground.frame.local.is_some()
        {
            return Ok(());
        }
        let taps = k.clone().unwrap_or_else(|| match ground.frame.channels {
            1 => vec![2, 4],
            2 => vec![1, 2],
            _ => vec![1],
        });
        let error = self.trials.iter().map(|trial| trial.score.first[1]).fold(f64::INFINITY, f64::min);
        let found = work::map(taps, usize::MAX, |k| identify::trials(ground, k, p.as_deref(), error))?;
        self.trials.extend(found.into_iter().flatten());
        Ok(())
    }

    /// The best trial of each shape that may win, best first.
    pub fn ranked(&self, ground: Ground) -> Vec<&Trial> {
        let mut ranked: Vec<&Trial> = self.trials.iter().collect();
        let exact = |trial: &Trial| trial.score.first[0] <= ground.rounding();
        let size = |trial: &Trial| if exact(trial) { trial.form().features() } else { usize::MAX };
        ranked.sort_by(|a, b| size(a).cmp(&size(b)).then(a.merit().total_cmp(&b.merit())));
        let plain = |trial: &Trial| trial.form().shape().p == 1 && trial.form().frame.bends.is_empty();
        if let Some(linear) = ranked.iter().copied().find(|trial| plain(trial)) {
            // The score favours the median, which on spiky noise is far below the mean. The squared error does not.
            ranked.retain(|trial| plain(trial) || trial.score.first[0] < HOLDS.max(0.9 * linear.score.first[0]));
            let gain = |trial: &Trial| {
                GAIN[usize::from(ground.recurrent || ground.frame.infers || trial.form().shape().p == 1)]
            };
            let short = ground.folds.len() > 1;
            let surely_better = |trial: &Trial| {
                // On ample data, holding for longer counts too. A short series has too few starts to tell.
                let lead = if short { linear.score.value - trial.score.value } else { linear.merit() - trial.merit() };
                lead > gain(trial) + DOUBTS[usize::from(short)] * trial.score.doubt(&linear.score)
            };
            ranked.retain(|trial| plain(trial) || exact(trial) || surely_better(trial));
        }
        let mut seen = BTreeSet::new();
        ranked.retain(|trial| seen.insert((trial.form().shape(), trial.laws[0].noise.is_some())));
        ranked
    }
}
