//! The choice of device.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Where a model fits, runs and forecasts. The GPU needs the crate's `gpu` feature.
///
/// ```
/// use ngrc::{Device, Error};
///
/// # let (model, history) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?);
/// assert_eq!("gpu-f32".parse::<Device>()?, Device::GpuF32);
/// match model.on(Device::Gpu) {
///     Ok(on_gpu) => {
///         let gap = on_gpu.forecast(&history, 20)? - model.forecast(&history, 20)?;
///         assert!(gap.iter().all(|gap| gap.abs() < 1e-9));
///     }
///     Err(error) => assert!(matches!(error, Error::Device(_))),
/// }
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Device {
    /// The CPU's threads.
    #[default]
    Cpu,
    /// An adapter with `f64` shaders.
    Gpu,
    /// Any adapter. Features and forecasts are in single precision, and fits are on the CPU.
    GpuF32,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::GpuF32 => "gpu-f32",
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Cpu, Self::Gpu, Self::GpuF32].into_iter().find(|device| device.to_string() == name);
        found.ok_or_else(|| Error::Invalid(format!("device must be \"cpu\", \"gpu\" or \"gpu-f32\", got {name:?}")))
    }
}
