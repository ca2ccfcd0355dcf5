//! What a model does: training, running, forecasting and streaming, on the device that it is on.

mod walk;

mod regression;
mod run;

mod rollout;
mod stream;
mod train;

pub(crate) use regression::{Corpus, Regression};
pub use rollout::Rollout;
pub use run::State;
#[cfg(feature = "python")]
pub(crate) use run::check_finite;
pub use stream::Stream;
pub use train::Training;

use crate::device::Device;
use crate::error::Result;
use crate::graph::Model;

impl Model {
    /// The same model, to fit, run and forecast on `device`. Streams stay on the CPU, and files hold no device.
    ///
    /// See [`Device`] for an example.
    pub fn on(&self, device: Device) -> Result<Self> {
        device.admit(self.layers())?;
        Ok(self.placed(device))
    }
}
