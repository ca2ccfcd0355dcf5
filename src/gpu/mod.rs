//! Features, moments and batch forecasts in compute shaders.
//!
//! A graph's program is lowered to scalar instructions (`code`), which become a shader (`shader`) that
//! has a lane in each invocation (`stepper`). As on the CPU, the lanes are `times` or `series`. For a
//! fit, a second shader sums the staircase of `moments` from what the first one gives.
//!
//! Only raw series are uploaded. Work goes in pieces that suit the adapter's limits, and the host
//! prepares one piece, and unpacks another, while the GPU computes a third.

mod device;

pub use device::{Adapter, devices};

cfg_select! {
    feature = "gpu" => {
        mod adapter;
        mod code;
        mod deliver;
        mod moments;
        mod queue;
        mod series;
        mod shader;
        mod stepper;
        #[cfg(test)]
        mod tests;
        mod tiles;
        mod times;

        use adapter::{adapters, open};
        pub(crate) use moments::sum_moments;
        pub(crate) use series::{follow, forecast};
        pub(crate) use times::run_blocks;
    }
    _ => {
        mod absent;

        pub(crate) use absent::*;
    }
}
