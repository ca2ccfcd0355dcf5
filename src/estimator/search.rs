//! Decides which candidates to try, and in what order to trust them.
//!
//! It starts from the linear model and a ladder of tap counts, each at the highest degree that a small
//! budget of features allows. It climbs from the best through neighbouring taps and spacings, and
//! gives the leaders a large budget. Effort is counted and never timed, so the result is repeatable.

use std::collections::BTreeSet;

use super::Ngrc;
use super::identify;
use super::knob;
use super::law::Shape;
use super::trial::{Ground, Trial, best};
use crate::error::Result;
use crate::work::{self, Stage};

const TAPS: [usize; 13] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32];
const FIRST_TAPS: [usize; 7] = [1, 2, 3, 4, 6, 10, 16];
const SPACINGS: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];
const MAX_DEGREE: usize = 20;

/// Features for a first look at some taps, and for a leader. A fit costs their square.
const SMALL: usize = 230;
const LARGE: usize = 1000;

/// Rounds of climbing to neighbouring taps.
const ROUNDS: usize = 4;

/// The most columns of a linear model.
const LINEAR: usize = 128;

/// What a nonlinear model must gain on the linear one, beyond doubt. On a trend it must gain far more,
/// since it will be used outside the range that it has seen.
const GAIN: [f64; 2] = [1.0, 0.03];

pub(crate) struct Search<'a> {
    settings: &'a Ngrc,
    /// The longest lag that the held-out starts allow.
    lag: usize,
    pub trials: Vec<Trial>,
    /// The reference among the trials.
    pub linear: Option<Trial>,
    stage: Stage,
}

impl<'a> Search<'a> {
    pub fn new(settings: &'a Ngrc, lag: usize) -> Self {
        Self { settings, lag, trials: Vec::new(), linear: None, stage: Stage::begin("searching", 30) }
    }

    /// The degrees to try with `k` taps, within a budget of features unless the user gave them.
    fn degrees(&self, ground: Ground, k: usize, s: usize, budget: usize) -> Vec<usize> {
        let rows =
            ground.usable.within(ground.frame.reach((k - 1) * s), ground.folds.before(0)).rows() * ground.sites();
        let within = |most: usize| move |&p: &usize| Shape { k, s, p }.features(ground.frame.tapped()) <= most;
        match &self.settings.p {
            Some(degrees) if self.settings.k.is_some() || k == 1 => degrees.clone(),
            Some(degrees) => degrees.iter().copied().filter(within(LARGE.min(rows / 2))).collect(),
            None => (2..=MAX_DEGREE).take_while(within(budget.min(rows / 2))).collect(),
        }
    }

    fn explore(&mut self, ground: Ground, jobs: Vec<(usize, usize, Vec<usize>)>) -> Result<()> {
        let (alphas, mut jobs) = (self.settings.alpha.as_deref(), jobs);
        jobs.sort_by_key(|(k, s, degrees)| {
            std::cmp::Reverse(
                Shape { k: *k, s: *s, p: degrees.last().copied().unwrap_or(0) }.features(ground.frame.tapped()),
            )
        });
        let explore = |(k, s, degrees): (usize, usize, Vec<usize>)| {
            let trials = ground.explore(k, s, &degrees, alphas)?;
            self.stage.advance(1).map(|()| trials)
        };
        let found = work::map(jobs, usize::MAX, explore)?;
        self.trials.extend(found.into_iter().flatten());
        Ok(())
    }

    /// Whether a candidate already predicts to the rounding of the data, so that none can do better.
    fn solved(&self, ground: Ground) -> bool {
        self.trials.iter().any(|trial| trial.score.first[0] <= ground.rounding())
    }

    /// The best shapes in this ground's frame, one for each choice of taps.
    fn leaders(&self, ground: Ground, count: usize) -> Vec<Shape> {
        let ours =
            |trial: &&Trial| std::sync::Arc::ptr_eq(&trial.form().frame, ground.frame) && trial.laws[0].noise.is_none();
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
            for k in k.clone().filter(|_| allowed).map_or_else(|| ground.linear(most, s).map(|k| vec![k]), Ok)? {
                trials.extend(ground.explore_linear(k, s, alpha.as_deref().filter(|_| allowed))?);
            }
        }
        self.linear = self.linear.take().or(best(&trials).cloned());
        self.trials.extend(trials.into_iter().filter(|_| allowed));
        Ok(())
    }

    /// Tries the first ladder of taps, and climbs from the best.
    pub fn climb(&mut self, ground: Ground, rounds: Option<usize>) -> Result<()> {
        let Ngrc { k, s, .. } = self.settings;
        let (taps, spacings) = (k.as_deref().unwrap_or(&TAPS), s.as_deref().unwrap_or(&SPACINGS));
        let first = k
            .as_deref()
            .unwrap_or(&FIRST_TAPS)
            .iter()
            .flat_map(|&k| s.as_deref().unwrap_or(&[1]).iter().map(move |&s| (k, s)));
        let (mut waiting, mut tried): (Vec<_>, _) = (first.collect(), BTreeSet::new());
        for _ in 0..=rounds.unwrap_or(knob("ROUNDS", ROUNDS as f64) as usize) {
            if self.solved(ground) && (k.is_none() || self.settings.p.is_none()) {
                break;
            }
            let fresh = waiting
                .into_iter()
                .map(|(k, s)| (k, if k == 1 { 1 } else { s }))
                .filter(|&(k, s)| (k - 1) * s <= self.lag && tried.insert((k, s)));
            let degrees = |k, s| {
                self.degrees(ground, k, s, knob("SMALL", SMALL as f64) as usize)
                    .into_iter()
                    .filter(|&p| p > 1)
                    .collect()
            };
            self.explore(ground, fresh.map(|(k, s)| (k, s, degrees(k, s))).collect())?;
            let step = |ladder: &[usize], from: usize, by: isize| {
                ladder.get(ladder.iter().position(|&rung| rung == from)?.checked_add_signed(by)?).copied()
            };
            let around = |Shape { k, s, .. }| {
                [(0, 1), (0, -1), (1, 0), (-1, 0)]
                    .into_iter()
                    .filter_map(move |(dk, ds)| Some((step(taps, k, dk)?, step(spacings, s, ds)?)))
            };
            waiting = self.leaders(ground, knob("LEAD", 2.0) as usize).into_iter().flat_map(around).collect();
        }
        Ok(())
    }

    /// Gives higher degrees to the leaders whose best degree was the highest that they had.
    pub fn deepen(&mut self, ground: Ground) -> Result<()> {
        let (small, large) = (knob("SMALL", SMALL as f64) as usize, knob("LARGE", LARGE as f64) as usize);
        let mut leaders = self.leaders(ground, knob("DEEP", 2.0) as usize);
        if leaders.is_empty() {
            leaders = self
                .settings
                .k
                .as_deref()
                .unwrap_or(&[1])
                .iter()
                .map(|&k| Shape { k, s: self.settings.s.as_ref().map_or(1, |s| s[0]), p: 1 })
                .collect();
        }
        let higher = |Shape { k, s, p }| {
            let had = self.degrees(ground, k, s, small).last().copied().unwrap_or(1);
            (
                k,
                s,
                self.degrees(ground, k, s, large).into_iter().filter(|&degree| degree > had && p + 1 >= had).collect(),
            )
        };
        if self.solved(ground) { Ok(()) } else { self.explore(ground, leaders.into_iter().map(higher).collect()) }
    }

    /// Whether the best one-step errors look like noise: not tiny, and not confined to a few hard places.
    pub fn looks_noisy(&self) -> bool {
        best(&self.trials).is_some_and(|Trial { score, .. }| {
            score.first[1] > knob("NOISY", 1e-4) && score.first[0] < knob("PEAKY", 2.5) * score.first[1]
        })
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
            let gain = |trial: &Trial| {
                GAIN[usize::from(ground.recurrent || ground.frame.infers || trial.form().shape().p == 1)]
            };
            ranked.retain(|trial| {
                plain(trial)
                    || exact(trial)
                    || trial.merit() + gain(trial) + knob("DOUBT", 2.0) * trial.score.doubt(&linear.score)
                        < linear.merit()
            });
        }
        let mut seen = BTreeSet::new();
        ranked.retain(|trial| seen.insert((trial.form().shape(), trial.laws[0].noise.is_some())));
        ranked
    }
}
