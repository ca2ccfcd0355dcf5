//! Dynamical systems to try models on.
//!
//! Each is a struct of settings whose `sample(rows, discard)` gives an array shaped `(rows, channels)`.
//! Row 0 of `sample(rows, 0)` is the start.

mod flows;
mod kuramoto_sivashinsky;
mod mackey_glass;
mod maps;

use ndarray::Array2;

use crate::error::{Result, counted, require};
use crate::{memory, work};

pub use flows::{DoubleScroll, Lorenz, Lorenz96, Rossler};
pub use kuramoto_sivashinsky::KuramotoSivashinsky;
pub use mackey_glass::MackeyGlass;
pub use maps::{Henon, Narma};

/// More steps than this to a row would look like a hang.
const MAX_STEPS: f64 = 1e7;

/// Dropping more rows than this would take hours.
const MAX_DISCARD: f64 = 1e12;

/// Counts the values computed, so that a loop looks for an interrupt often but not on every turn.
#[derive(Default)]
struct Pace(usize);

impl Pace {
    fn tick(&mut self, values: usize) -> Result<()> {
        self.0 += values;
        if self.0 < 1 << 14 {
            return Ok(());
        }
        self.0 = 0;
        work::check()
    }
}

fn positive(name: &str, value: f64) -> Result<()> {
    require!(value > 0.0 && value.is_finite(), "{name} must be positive and finite, got {value:?}");
    Ok(())
}

fn finite(parameters: &[(&str, f64)]) -> Result<()> {
    for (name, value) in parameters {
        require!(value.is_finite(), "{name} must be finite, got {value}");
    }
    Ok(())
}

/// Cuts `span` into the fewest equal steps of at most `longest`, and gives their number and length.
fn divide(name: &str, span: f64, longest: f64) -> Result<(usize, f64)> {
    positive(name, span)?;
    // The allowance keeps a quotient that rounded up from costing a further step.
    let steps = (span / longest - 1e-9).ceil().max(1.0);
    require!(steps <= MAX_STEPS, "{name}={span:?} takes over {MAX_STEPS:e} steps of {longest:?}; lower {name}");
    Ok((steps as usize, span / steps))
}

/// `x0`, or else `rest` at each site, plus `perturb` times normal noise whose mean is removed.
fn ring_start(sites: usize, x0: Option<&[f64]>, rest: f64, perturb: f64, seed: u64) -> Result<Vec<f64>> {
    finite(&[("perturb", perturb)])?;
    let given = x0.map_or(sites, <[f64]>::len);
    require!(given == sites, "x0 holds {}, but sites is {sites}; give one for each site", counted(given, "number"));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut normal = || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    let noise: Vec<f64> = (0..sites).map(|_| normal()).collect();
    let mean = noise.iter().sum::<f64>() / sites as f64;
    Ok((0..sites).map(|i| x0.map_or(rest, |x0| x0[i]) + perturb * (noise[i] - mean)).collect())
}

/// Records `rows` rows after the first `discard`. `advance` turns each into the next.
fn orbit<Row: AsRef<[f64]>>(
    mut row: Row,
    rows: usize,
    discard: usize,
    mut advance: impl FnMut(&mut Row, &mut Pace) -> Result<()>,
) -> Result<Array2<f64>> {
    let channels = row.as_ref().len();
    memory::afford(rows as f64 * channels as f64, || format!("a series of {rows} rows"))?;
    require!(discard as f64 <= MAX_DISCARD, "discard must be at most {MAX_DISCARD:e}, got {discard}");
    let (mut series, mut pace) = (Array2::zeros((rows, channels)), Pace::default());
    for step in 0..discard.saturating_add(rows) {
        if step > 0 {
            advance(&mut row, &mut pace)?;
        }
        require!(
            row.as_ref().iter().all(|value| value.is_finite()),
            "the system is not finite at step {step}; check x0 and the parameters, or lower dt if it has one"
        );
        if step >= discard {
            series.row_mut(step - discard).assign(&ndarray::aview1(row.as_ref()));
        }
        pace.tick(channels)?;
    }
    Ok(series)
}
