//! The choice of device, and the list of adapters. These exist with or without the `gpu` feature.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::graph::Layer;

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

impl Device {
    /// Checks that the device can run these layers, and opens it.
    pub(crate) fn admit<'a>(self, mut layers: impl Iterator<Item = &'a Layer>) -> Result<()> {
        if self == Self::Cpu {
            return Ok(());
        }
        match layers.find(|layer| matches!(layer, Layer::Echo(_) | Layer::Power(_) | Layer::Sin | Layer::Cos)) {
            Some(layer) => Err(Self::refusal(layer.kind())),
            None => super::open(self).map(drop),
        }
    }

    /// Shaders have no `f64` form of tanh, pow, sin or cos, and their `f32` forms are rough.
    pub(crate) fn refusal(layer: &str) -> Error {
        Error::Device(format!("the GPU cannot run {layer} to full precision; use device=\"cpu\" for this model"))
    }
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

/// A GPU, or a driver that imitates one.
///
/// See [`devices`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// What its driver calls it.
    pub name: String,
    /// `"vulkan"`, `"metal"` or `"dx12"`.
    pub backend: String,
    /// Whether it has `f64` shaders, which [`Device::Gpu`] needs.
    pub float64: bool,
    /// Whether it really runs on the CPU.
    pub software: bool,
}

/// The adapters, best first. Models use the first. Without the `gpu` feature there are none.
///
/// ```
/// for adapter in ngrc::devices()? {
///     println!("{} on {}: float64 {}", adapter.name, adapter.backend, adapter.float64);
/// }
/// # Ok::<(), ngrc::Error>(())
/// ```
pub fn devices() -> Result<Vec<Adapter>> {
    super::adapters()
}
