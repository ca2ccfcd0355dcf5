//! What a device admits, and the list of adapters. These exist with or without the `gpu` feature.

use crate::device::Device;
use crate::error::{Error, Result};
use crate::graph::Layer;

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
