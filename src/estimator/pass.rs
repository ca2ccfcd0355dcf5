//! A worker's part in a fit on data in pieces: the passes that it runs, and how their outcomes merge.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::data::{Data, SERIES};
use super::frame::{Bend, Frame, warped};
use super::law::{Form, Law};
use super::settings::Ngrc;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::ridge::{Factor, Gradient, Merge, Moments, Rows};
use crate::series::Run;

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
    pub frame: Option<Frame>,
    pub gaps: usize,
    /// In each piece.
    pub windows: Vec<usize>,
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
            let data = data.or_copy(&copy);
            match runs.rows() {
                0 => Ok(Outcome::Nothing),
                _ => form.regress_on(&data, &runs, form.frame.channels, device, |rows| pass(rows)),
            }
        };
        match self {
            Self::Survey { reach, settings, bends } => {
                let (rows, copy) = (usable.after(0), warped(data, bends)?);
                let data = data.or_copy(&copy);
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

pub(super) fn changed() -> Error {
    Error::Invalid("data changed between passes; persist it, or make it deterministic".into())
}

/// The value inside the kind of outcome that a pass must give.
macro_rules! given {
    ($kind:ident, $outcome:expr) => {
        match $outcome {
            Outcome::$kind(value) => value,
            _ => return Err(changed()),
        }
    };
}
pub(super) use given;

impl Merge for Outcome {
    fn merge(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Survey(a), b) => Self::Survey(Box::new(a.merge(*given!(Survey, b))?)),
            (Self::Windows(a), b) => Self::Windows([a, given!(Windows, b)].concat()),
            (Self::Moments(a), b) => Self::Moments(a.merge(given!(Moments, b))?),
            (Self::Gradient(a), b) => Self::Gradient(a.merge(given!(Gradient, b))?),
            (Self::Factor(a), b) => Self::Factor(a.merge(given!(Factor, b))?),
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
