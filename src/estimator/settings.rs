//! What the user fixes, and what is left to the search.

use serde::{Deserialize, Serialize};

use super::law::Shape;
use super::local::Local;
use crate::device::Device;
use crate::error::{Result, require};

/// The estimator's settings. Whatever is not given is chosen from the data.
///
/// With one value for each of `k`, `s`, `p` and `alpha`, a fit is plain ridge regression on standardised
/// channels and increments. Otherwise candidates are scored by held-out rollouts, and the winner may get
/// a warp, a fence, tether rows or a noise filter.
///
/// ```
/// use ndarray::s;
///
/// let lorenz = ngrc::systems::Lorenz::default().sample(2200, 1000)?;
/// let model = ngrc::Ngrc::new().fit(lorenz.slice(s![..2000, ..]))?;
/// assert!((model.forecast(200)? - lorenz.slice(s![2000.., ..])).iter().all(|error| error.abs() < 1e-3));
///
/// let swept = ngrc::Ngrc::new().k([2]).s([1]).p([2]).alpha([1e-8, 1e-4, 1.0]).driver_lag(0).fit(&lorenz)?;
/// assert_eq!(swept.candidates().len(), 3);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Ngrc {
    pub(crate) k: Option<Vec<usize>>,
    pub(crate) s: Option<Vec<usize>>,
    pub(crate) p: Option<Vec<usize>>,
    pub(crate) alpha: Option<Vec<f64>>,
    pub(crate) driver_lag: usize,
    pub(crate) neighbors: Option<usize>,
    #[serde(default = "yes")]
    pub(crate) periodic: bool,
    /// A file holds no device.
    #[serde(default, skip_serializing, deserialize_with = "parse_device")]
    pub(crate) device: Device,
}

fn yes() -> bool {
    true
}

fn parse_device<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Device, D::Error> {
    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
}

impl Default for Ngrc {
    fn default() -> Self {
        Self {
            k: None,
            s: None,
            p: None,
            alpha: None,
            driver_lag: 0,
            neighbors: None,
            periodic: true,
            device: Device::Cpu,
        }
    }
}

impl Ngrc {
    /// With everything left to the search.
    pub fn new() -> Self {
        Self::default()
    }

    /// The numbers of taps to try.
    pub fn k(self, k: impl IntoIterator<Item = usize>) -> Self {
        Self { k: Some(k.into_iter().collect()), ..self }
    }

    /// The spacings of the taps to try.
    pub fn s(self, s: impl IntoIterator<Item = usize>) -> Self {
        Self { s: Some(s.into_iter().collect()), ..self }
    }

    /// The degrees to try. Every lower degree is part of the basis.
    pub fn p(self, p: impl IntoIterator<Item = usize>) -> Self {
        Self { p: Some(p.into_iter().collect()), ..self }
    }

    /// The ridge penalties to try.
    pub fn alpha(self, alpha: impl IntoIterator<Item = f64>) -> Self {
        Self { alpha: Some(alpha.into_iter().collect()), ..self }
    }

    /// At 0 a row depends on the drivers up to its own. At 1 it stops a row earlier, for closed-loop data.
    pub fn driver_lag(self, driver_lag: usize) -> Self {
        Self { driver_lag, ..self }
    }

    /// Treats the channels as sites, and predicts each from this many on either side with one shared model.
    ///
    /// The sites form a ring if `periodic`, and otherwise a line whose end values repeat past its ends.
    pub fn neighbors(self, neighbors: usize, periodic: bool) -> Self {
        Self { neighbors: Some(neighbors), periodic, ..self }
    }

    /// Where the final fit's moments and the forecasts are computed. The search runs on the CPU.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    pub(crate) fn local(&self) -> Option<Local> {
        self.neighbors.map(|neighbors| Local { neighbors, periodic: self.periodic })
    }

    /// The same settings, checked, with each list rising.
    pub(crate) fn checked(&self) -> Result<Self> {
        let mut settings = self.clone();
        for (name, values) in [("k", &mut settings.k), ("s", &mut settings.s), ("p", &mut settings.p)] {
            let Some(values) = values else { continue };
            values.sort_unstable();
            values.dedup();
            require!(
                values.first().is_some_and(|&least| least >= 1),
                "{name} must be one or more values, each at least 1, got {values:?}"
            );
        }
        if let Some(values) = &settings.alpha {
            require!(
                !values.is_empty() && values.iter().all(|alpha| (0.0..1e300).contains(alpha)),
                "alpha must be one or more values, each finite and not negative, got {values:?}"
            );
        }
        require!(self.driver_lag <= 1, "driver_lag must be 0 or 1, got {}", self.driver_lag);
        if self.neighbors.is_some() && self.device != Device::Cpu {
            return Err(crate::Error::Device("a model with neighbors runs only on the CPU; use device=\"cpu\"".into()));
        }
        self.device.admit(std::iter::empty())?;
        Ok(settings)
    }

    /// The longest lag that the given `k` and `s` ask for.
    pub(crate) fn lag(&self) -> usize {
        let [k, s] = [&self.k, &self.s].map(|values| values.iter().flatten().copied().max().unwrap_or(1));
        Shape { k, s, p: 1 }.lag()
    }

    /// The shape and `alpha`, if nothing is left to choose.
    pub(crate) fn fixed(&self) -> Option<(Shape, f64)> {
        match (self.k.as_deref()?, self.s.as_deref()?, self.p.as_deref()?, self.alpha.as_deref()?) {
            (&[k], &[s], &[p], &[alpha]) => Some((Shape { k, s, p }, alpha)),
            _ => None,
        }
    }
}
