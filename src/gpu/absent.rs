//! What stands in for the GPU in a build without the `gpu` feature.

use std::ops::Range;

use super::Adapter;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::graph::{Model, OnDivergence, Reach, Sampler};
use crate::kernels::moments::Head;
use crate::ridge::{Blocks, Moments};
use crate::series::{Batch, Runs};
use crate::work::Stage;

fn absent<T>() -> Result<T> {
    Err(Error::Device("ngrc was built without its `gpu` feature; turn that on, or use device=\"cpu\"".into()))
}

pub(super) fn adapters() -> Result<Vec<Adapter>> {
    Ok(Vec::new())
}

pub(super) fn open(_: Device) -> Result<()> {
    absent()
}

pub(crate) fn sum_moments(_: &Sampler, _: &Blocks, _: &Runs, _: &[Head], _: &Stage) -> Result<Moments> {
    absent()
}

pub(crate) fn run_blocks(_: &Model, _: &Sampler, _: &Runs, _: &Stage, _: &mut [&mut [f64]]) -> Result<()> {
    absent()
}

pub(crate) fn follow(
    _: &Model,
    _: &[Batch],
    _: &[(Range<usize>, bool)],
    _: &mut [f64],
    _: &mut [&mut [f64]],
) -> Result<()> {
    absent()
}

pub(crate) fn forecast(
    _: &Model,
    _: [&[Batch]; 2],
    _: usize,
    _: (&Reach, OnDivergence),
    _: &mut [f64],
    _: &mut [&mut [f64]],
) -> Result<Option<(usize, usize)>> {
    absent()
}
