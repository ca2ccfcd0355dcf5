//! A fitted estimator: what it holds, and how it goes on learning.

use std::sync::{Arc, OnceLock};

use ndarray::Array1;
use serde::{Deserialize, Serialize};

use super::Ngrc;
use super::data::{Data, Excerpt, Names, SERIES, Usable};
use super::frame::{Frame, Warp};
use super::intervals::Calibration;
use super::knowledge::Knowledge;
use super::law::{Law, Shape};
use super::refit::regress;
use super::roll::Start;
use super::trial::Trial;
use super::validation::Folds;
use crate::device::Device;
use crate::error::{Error, Result, require};
use crate::series::{Batch, Run};
use crate::{memory, work};

/// The last rows that a model with fixed settings keeps, so that it need not calibrate intervals until asked.
pub(crate) const KEPT_ROWS: usize = 4096;
const KEPT_VALUES: usize = 1 << 20;

/// New rows after which a searched model calibrates its intervals on them, and no longer as the search did.
const RECALIBRATE: usize = 256;

const CHUNK: Names = ["chunk", "drivers", "y", "sample_weight"];

/// A model that the search scored.
///
/// ```
/// let model = ngrc::Ngrc::new().k([1, 2]).p([2]).fit(&ngrc::doctest::lorenz()?)?;
/// let best = &model.candidates()[0];
/// assert!(best.k == 2 && best.score > 2.0 && best.warp != Some(ngrc::Warp::Log));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The number of taps.
    pub k: usize,
    /// Their spacing.
    pub s: usize,
    /// The degree.
    pub p: usize,
    /// The penalty. One that the search chose is multiplied by each feature's mean square.
    pub alpha: f64,
    /// The number of features, with the constant.
    pub features: usize,
    /// The warp of the skewed channels.
    pub warp: Option<Warp>,
    /// Whether it is fitted, and starts its forecasts, through a noise filter.
    pub filter: bool,
    /// Its correct digits in validation: `-log10` of the error in deviations, averaged over horizons.
    pub score: f64,
    /// The mean steps before its error passed 0.4 deviations, up to the validation horizon.
    pub valid_steps: f64,
}

impl Candidate {
    pub(crate) fn of(trial: &Trial) -> Self {
        let (form, Shape { k, s, p }) = (trial.form(), trial.form().shape());
        let (warp, filter) =
            (form.frame.bends.iter().flatten().next().map(|bend| bend.warp), trial.laws[0].noise.is_some());
        Self {
            k,
            s,
            p,
            alpha: trial.alpha,
            features: form.features(),
            warp,
            filter,
            score: trial.score.digits(),
            valid_steps: trial.score.held,
        }
    }
}

/// What a search found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub winner: Candidate,
    pub linear: Option<Candidate>,
    pub candidates: Vec<Candidate>,
    pub horizon: usize,
    /// The rows that the model had then.
    pub rows: usize,
    /// The share of long rollouts that still reach the fence.
    pub escapes: f64,
    pub calibration: Option<Calibration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fitted {
    pub settings: Ngrc,
    pub law: Law,
    pub knowledge: Knowledge,
    pub alpha: f64,
    /// None with fixed settings.
    pub choice: Option<Arc<Choice>>,
    /// The end of each training series, in the user's units.
    pub recent: Excerpt,
    pub rows: usize,
    pub windows: usize,
    pub gaps: usize,
    #[serde(skip)]
    calibration: OnceLock<Calibration>,
}

/// A fitted estimator. It never changes, so threads can share it, and cloning it is cheap.
///
/// ```
/// use ndarray::s;
///
/// let lorenz = ngrc::doctest::lorenz()?;
/// let settings = ngrc::Ngrc::new().k([2]).s([1]).p([2]).alpha([1e-6]);
/// let online = settings.partial_fit(lorenz.slice(s![..400, ..]), 1.0)?.partial_fit(lorenz.slice(s![400.., ..]), 1.0)?;
/// assert_eq!((online.k(), online.s(), online.p(), online.alpha()), (2, 1, 2, 1e-6));
/// assert!((online.forecast(10)? - settings.fit(&lorenz)?.forecast(10)?).iter().all(|gap| gap.abs() < 1e-7));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forecaster {
    #[serde(flatten)]
    pub(crate) fitted: Arc<Fitted>,
    /// What a front end knows of the data, such as its column names. The crate only carries it.
    pub(crate) labels: serde_json::Value,
}

/// How many of `rows` to keep of each series. Of very many, only the last keep enough to be of use.
pub(crate) fn kept_of(law: &Law, rows: usize, count: usize, longest: usize) -> impl Fn(usize) -> usize + use<> {
    let rows = rows.min(KEPT_VALUES / law.frame().width());
    let each = (rows / count).max(256).min(rows);
    let first = count.saturating_sub(rows / each.min(longest).max(1));
    move |series| if series < first { 0 } else { each }
}

/// The end of each series: all that a forecast or the next chunk needs, and at least `rows` in all.
fn ends(law: &Law, data: &Data, rows: usize) -> Excerpt {
    let kept = kept_of(law, rows, data.series.len(), data.longest());
    let end = |series| {
        let (length, reach) = (data.length(series), law.form.reach());
        let needed = law
            .pick_up(data, Start { series, row: length })
            .filter(|_| !law.frame().infers)
            .unwrap_or(length)
            .saturating_sub(reach);
        Run { series, rows: needed.min(length.saturating_sub(kept(series)))..length }
    };
    Excerpt::of(data, law.frame().widths(true), (0..data.series.len()).map(end))
}

/// A weight for each of the last rows of each series, falling by `forgetting` with each row of age.
fn fading(data: &Data, forgetting: f64) -> Result<Option<Array1<f64>>> {
    require!(forgetting > 0.0 && forgetting <= 1.0, "forgetting must be above 0 and at most 1, got {forgetting}");
    if forgetting == 1.0 {
        return Ok(None);
    }
    memory::afford(data.longest() as f64, || format!("the weights of {} rows", data.longest()))?;
    let mut weights = vec![0.0; data.longest()];
    // A power for each row would be slow, and products alone would drift.
    for (block, weights) in weights.rchunks_mut(64).enumerate() {
        let aged =
            std::iter::successors(Some(forgetting.powf(64.0 * block as f64)), |weight| Some(weight * forgetting));
        weights.iter_mut().rev().zip(aged).for_each(|(weight, aged)| *weight = aged);
        work::check_at(block)?;
    }
    Ok(Some(weights.into()))
}

fn faded<'a>(data: Data<'a>, weights: &'a Option<Array1<f64>>) -> Data<'a> {
    let Some(weights) = weights else { return data };
    let weights = (0..data.series.len()).map(|series| Batch::from(weights).0[0].tail(data.length(series))).collect();
    data.weights(Batch(weights))
}

impl Ngrc {
    /// Fits a first chunk, with each row's weight falling by `forgetting` a row. It settles what is open.
    ///
    /// See [`Forecaster`] for an example.
    pub fn partial_fit<'a>(&self, chunk: impl Into<Data<'a>>, forgetting: f64) -> Result<Forecaster> {
        let chunk = chunk.into();
        require!(
            chunk.weights.is_none() || forgetting == 1.0,
            "a chunk is weighted by forgetting alone; leave its weights out"
        );
        let weights = fading(&chunk, forgetting)?;
        self.fit(faded(chunk, &weights))
    }
}

impl Forecaster {
    pub(crate) fn new(
        settings: Ngrc,
        law: Law,
        knowledge: Knowledge,
        alpha: f64,
        choice: Option<Choice>,
        data: &Data,
        usable: &Usable,
    ) -> Self {
        let recent = ends(&law, data, if choice.is_some() || law.frame().infers { 0 } else { KEPT_ROWS });
        let (rows, windows, choice) = (data.rows(), usable.after(law.form.reach()).rows(), choice.map(Arc::new));
        let fitted = Fitted {
            settings,
            law,
            knowledge,
            alpha,
            choice,
            recent,
            rows,
            windows,
            gaps: usable.gaps,
            calibration: OnceLock::new(),
        };
        Self { fitted: Arc::new(fitted), labels: serde_json::Value::Null }
    }

    pub(crate) fn law(&self) -> &Law {
        &self.fitted.law
    }

    /// The same model, to forecast on `device`. Streams, predictions and backtests stay on the CPU.
    pub fn on(&self, device: Device) -> Result<Self> {
        let settings = self.fitted.settings.clone().device(device).checked()?;
        Ok(Self { fitted: Arc::new(Fitted { settings, ..Fitted::clone(&self.fitted) }), labels: self.labels.clone() })
    }

    /// The number of taps.
    pub fn k(&self) -> usize {
        self.law().form.shape().k
    }

    /// The spacing of the taps.
    pub fn s(&self) -> usize {
        self.fitted.settings.s.as_ref().filter(|_| self.k() == 1).map_or(self.law().form.shape().s, |given| given[0])
    }

    /// The degree.
    pub fn p(&self) -> usize {
        self.law().form.shape().p
    }

    /// The ridge penalty, as in [`Candidate::alpha`].
    pub fn alpha(&self) -> f64 {
        self.fitted.alpha
    }

    /// What the search tried, best score first. Empty with fixed settings.
    pub fn candidates(&self) -> &[Candidate] {
        self.fitted.choice.as_ref().map_or(&[], |choice| &choice.candidates)
    }

    /// The model after the next rows of each training series, with older rows' weight falling by `forgetting` a row.
    pub fn partial_fit<'a>(&self, chunk: impl Into<Data<'a>>, forgetting: f64) -> Result<Self> {
        let (chunk, Fitted { law, knowledge, choice, .. }) = (chunk.into(), &*self.fitted);
        let (frame, before) = (law.frame(), self.fitted.recent.data());
        chunk.check_shape(frame.widths(true), CHUNK)?;
        let count = before.series.len();
        require!(
            chunk.series.len() == count,
            "chunk holds {} series, but the model was fitted on {count}; pass the next rows of each",
            chunk.series.len()
        );
        let mut joined = Excerpt::with_room(frame.widths(true), before.rows() + chunk.rows())?;
        let gaps = self.fitted.gaps + chunk.usable(CHUNK)?.gaps;
        for series in 0..count {
            joined.begin().extend(&before, Run { series, rows: 0..before.length(series) });
            joined.extend_whole(&chunk, series)?;
        }
        let kept_rows = if forgetting < 1.0 {
            ((4.0 / (1.0 - forgetting)) as usize).clamp(2 * RECALIBRATE, KEPT_ROWS)
        } else {
            KEPT_ROWS
        };
        let recent = ends(law, &joined.data(), if frame.infers { 0 } else { kept_rows });
        frame.warp(&mut joined.parts[0].0);
        let (data, fresh) = (joined.data(), |series| before.length(series)..usize::MAX);
        let (usable, weights, kept) =
            (data.usable(CHUNK)?, fading(&data, forgetting)?, forgetting.powf(chunk.longest() as f64));
        let (rows, runs) = (usable.within(0, fresh), usable.within(law.form.reach(), fresh));
        let later =
            (rows.rows() > 0).then(|| Frame::of(&data, &rows, &self.fitted.settings, Vec::new())).transpose()?;
        // A searched model's penalty belongs to its scaling, so that stays as it is.
        let frame = later.map(|later| frame.extended(&later, kept, choice.is_none())).transpose()?;
        let (law, knowledge) = knowledge.learn(law, frame, kept, &faded(data, &weights), &runs, false)?;
        let Fitted { settings, alpha, rows, windows, .. } = &*self.fitted;
        let (settings, choice, rows, windows) =
            (settings.clone(), choice.clone(), rows.saturating_add(chunk.rows()), windows.saturating_add(runs.rows()));
        let fitted = Fitted {
            settings,
            law,
            knowledge,
            alpha: *alpha,
            choice,
            recent,
            rows,
            windows,
            gaps,
            calibration: OnceLock::new(),
        };
        Ok(Self { fitted: Arc::new(fitted), labels: self.labels.clone() })
    }

    /// A search calibrates as it goes. With fixed settings it is done here, once, from the rows that were kept.
    pub(crate) fn calibration(&self) -> Result<&Calibration> {
        let Fitted { law, knowledge, choice, recent, rows, calibration, .. } = &*self.fitted;
        if let Some(choice) = choice.as_ref().filter(|choice| rows.saturating_sub(choice.rows) < RECALIBRATE) {
            return choice.calibration.as_ref().ok_or_else(|| {
                Error::Invalid("too few rows were held out to calibrate an interval; fit on more".into())
            });
        }
        if let Some(calibration) = calibration.get() {
            return Ok(calibration);
        }
        let mut recent = recent.clone();
        law.frame().warp(&mut recent.parts[0].0);
        let data = recent.data();
        let usable = data.usable(SERIES)?;
        let folds = Folds::new(&data, &usable);
        let refit = |fold| {
            let runs = usable.within(law.form.reach(), folds.before(fold));
            require!(runs.rows() > 0, "too few rows can be held out to calibrate an interval; fit on more");
            // Where the kept rows are a small part of the data, the model has hardly bent to them.
            if choice.is_some() || *rows > 2 * data.rows() {
                Ok(law.clone())
            } else {
                Ok(regress(&law.form, false, knowledge.penalty.clone(), &data, &runs, Device::Cpu)?.0)
            }
        };
        let laws = (0..folds.len()).map(refit).collect::<Result<Vec<_>>>()?;
        let found = Calibration::of(&laws, &data, &usable, &folds, false)?;
        Ok(calibration.get_or_init(|| found))
    }

    /// Checks one that was read from a file.
    pub(crate) fn check(&self) -> Result<()> {
        let Fitted { settings, law, knowledge, choice, recent, .. } = &*self.fitted;
        require!(settings.device == Device::Cpu, "it names a device");
        settings.checked().map(drop)?;
        require!(law.is_sound() && knowledge.suits(law), "the estimator's weights do not match its settings");
        require!(
            recent.widths == law.frame().widths(true) && recent.is_sound(),
            "the estimator's last rows do not match its channels"
        );
        let calibration = choice.as_ref().and_then(|choice| choice.calibration.as_ref());
        require!(
            calibration.is_none_or(|calibration| calibration.suits(law.frame().readouts())),
            "the estimator's intervals do not match its channels"
        );
        if law.frame().local.is_some() { Ok(()) } else { law.model().map(drop) }
    }
}
