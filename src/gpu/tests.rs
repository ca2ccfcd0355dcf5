//! What only the crate can set up: tiny limits, weighted rows with gaps, and devices that fail.
//! The public behaviour is tested from Python.

use std::cell::RefCell;
use std::sync::Arc;

use ndarray::{Array2, Array3, s};
use wgpu::DeviceType;

use super::Adapter;
use super::adapter::{Gpu, find, open, rank};
use crate::device::Device;
use crate::engine::{Corpus, Regression};
use crate::graph::Track;
use crate::ridge::Rows;
use crate::series::{Batch, Run, Runs};
use crate::{Error, Graph, Layer, Model, NgReservoir, OnDivergence, Readout, Result};

thread_local! {
    /// Serves this thread in place of the real device.
    pub(super) static STAND_IN: RefCell<Option<Arc<Gpu>>> = const { RefCell::new(None) };
}

/// Gives this thread a device of its own, or says why the test is skipped.
fn stand_in(limits: Option<wgpu::Limits>, change: impl FnOnce(&mut Gpu)) -> Option<Arc<Gpu>> {
    if let Err(error) = open(Device::Gpu) {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must run the shaders: {error}");
        eprintln!("skipped: {error}");
        return None;
    }
    let adapter = &find().unwrap()[0];
    let mut gpu = Gpu::new(adapter, limits.unwrap_or_else(|| adapter.limits())).unwrap();
    change(&mut gpu);
    STAND_IN.set(Some(Arc::new(gpu)));
    STAND_IN.with_borrow(Clone::clone)
}

/// wgpu enforces these limits, so a piece that oversteps one fails.
fn tiny() -> Option<Arc<Gpu>> {
    let limits = wgpu::Limits {
        max_buffer_size: 100_000,
        max_storage_buffer_binding_size: 100_000,
        max_uniform_buffer_binding_size: 1024,
        max_compute_workgroups_per_dimension: 29,
        max_compute_workgroup_storage_size: 4096,
        ..Default::default()
    };
    stand_in(Some(limits), |gpu| gpu.budget.turns = 300)
}

fn noise(shape: (usize, usize, usize), seed: u64) -> Array3<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    Array3::from_shape_simple_fn(shape, || random.f64() - 0.5)
}

/// Two channels and a driver, under a readout whose small random weights keep a forecast tame.
fn driven(taps: &[usize], p: usize) -> Result<Model> {
    let layer = NgReservoir::builder(3).taps(taps.iter().copied()).p(p).cumulative(true).build()?;
    let weights = noise((1, 2, layer.feature_dim()), 1).slice_move(s![0, .., ..]) / (layer.feature_dim() as f64).sqrt();
    let readout = Readout::new(layer.feature_dim(), 2).with_weights(weights, ndarray::arr1(&[0.1, -0.1]));
    let mut graph = Graph::new();
    let inputs = [graph.input(2)?, graph.input(1)?];
    let both = graph.add(Layer::Concatenate, &inputs)?;
    let features = graph.add(layer, &[both])?;
    let next = graph.add(readout, &[features])?;
    graph.build(&[next, both])
}

#[track_caller]
fn assert_close<'a>(found: impl IntoIterator<Item = &'a f64>, expected: impl IntoIterator<Item = &'a f64>, tol: f64) {
    for (at, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tol * (1.0 + expected.abs()), "value {at} is {found}, not {expected}");
    }
}

fn device_error<T>(result: Result<T>) -> String {
    match result {
        Err(Error::Device(message)) => message,
        Err(error) => panic!("wrong error: {error}"),
        Ok(_) => panic!("no error"),
    }
}

#[test]
fn runs_and_forecasts_match_the_cpu_under_tiny_limits() -> Result<()> {
    let Some(_gpu) = tiny() else { return Ok(()) };
    // Unrolled in many groups, unrolled with a long lag, and interpreted with a step over several dispatches.
    let cases = [(&[0, 1][..], 2, 1301, 45), (&[0, 300], 2, 3, 3001), (&[0, 2, 3], 3, 517, 47)];
    for ((taps, p, batch, rows), (device, tol)) in
        cases.into_iter().flat_map(|case| [(case, (Device::Gpu, 1e-13)), (case, (Device::GpuF32, 1e-5))])
    {
        let (x, u) = (noise((batch, rows, 2), 2), noise((batch, rows, 1), 3));
        let results = |model: Model| -> Result<Vec<f64>> {
            let mut state = model.state(batch)?;
            let ran = model.run(&[(&x).into(), (&u).into()], &mut state)?;
            let ahead = model.rollout(x.slice(s![.., -1.., ..])).driver(u.slice(s![.., -1.., ..]), &u);
            let ahead = ahead.state(&mut state).run(rows / 2)?;
            Ok(ran.iter().chain(&ahead).flatten().chain(state.values()).copied().collect())
        };
        let model = driven(taps, p)?;
        assert_close(&results(model.on(device)?)?, &results(model)?, tol);
    }
    Ok(())
}

#[test]
fn divergence_is_found_in_any_group_and_piece() -> Result<()> {
    let Some(_gpu) = tiny() else { return Ok(()) };
    let (model, x, mut u) = (driven(&[0, 1], 2)?, noise((1700, 2, 2), 4), noise((1700, 40, 1), 5));
    (u[(3, 30, 0)], u[(1650, 11, 0)]) = (1e9, 1e9);
    let on_gpu = model.on(Device::Gpu)?;
    let run = |model: &Model, how| model.rollout(&x).driver(u.slice(s![.., ..2, ..]), &u).on_divergence(how).run(40);
    let Err(Error::Diverged { series: 1650, step: 12, partial, .. }) = run(&on_gpu, OnDivergence::Raise) else {
        panic!("the first divergence was missed")
    };
    let (found, expected) = (run(&on_gpu, OnDivergence::Nan)?, run(&model, OnDivergence::Nan)?);
    assert_close(&*partial, expected[0].slice(s![.., ..12, ..]), 1e-13);
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found.mapv(f64::is_nan), expected.mapv(f64::is_nan));
    }
    Ok(())
}

/// Checks the Gram matrix over runs with gaps of NaN between them against plain products of features.
fn check_gram(taps: &[usize], p: usize, rows: usize, weighted: bool) -> Result<()> {
    let (mut x, y, w) = (noise((2, rows, 2), 6), noise((2, rows, 1), 7), noise((2, rows, 1), 8) + 0.5);
    let (layer, mut graph) = (NgReservoir::builder(2).taps(taps.iter().copied()).p(p).build()?, Graph::new());
    let (lag, input) = (layer.warmup_length(), graph.input(2)?);
    let features = graph.add(layer, &[input])?;
    let model = graph.clone().build(&[features])?;
    let plain = model.run(&[(&x).into()], &mut model.state(2)?)?.remove(0);
    x.slice_mut(s![0, lag + 1..lag + 4, ..]).fill(f64::NAN);
    let runs = [(0, lag..lag + 1), (0, 2 * lag + 4..rows), (1, lag..rows - 7)];
    let runs: Runs = runs.into_iter().map(|(series, rows)| Run { series, rows }).collect();

    let (target, weight) = (graph.input(1)?.node, graph.input(1)?.node);
    let tracks = [&x, &y, &w].map(|input| Track::all(&Batch::from(input)));
    let corpus = Corpus { tracks: &tracks, runs: &runs };
    let source = Regression::new(&graph, corpus, features.node, target, weighted.then_some(weight), true)?;
    let source = source.on(Device::Gpu);
    let gram = source.moments()?.gram(source.design())?;

    let mut expected = Array2::<f64>::zeros(gram.view().shape());
    for (series, row) in runs.iter().flat_map(|run| run.rows.clone().map(|row| (run.series, row))) {
        let values: Vec<f64> = plain.slice(s![series, row, ..]).iter().copied().chain([y[(series, row, 0)]]).collect();
        let weight = if weighted { w[(series, row, 0)] } else { 1.0 };
        expected.indexed_iter_mut().for_each(|((i, j), sum)| *sum += weight * values[i] * values[j]);
    }
    for ((i, j), expected) in expected.indexed_iter().filter(|((i, j), _)| i >= j) {
        assert_close([&gram[(i, j)]], [expected], 1e-11);
    }
    Ok(())
}

#[test]
fn moments_take_weights_and_gaps_under_tiny_limits() -> Result<()> {
    let Some(_gpu) = tiny() else { return Ok(()) };
    // The first has enough pieces to be drained on the way, and the last has two windows and several panels.
    check_gram(&[0, 1], 2, 30_011, true)?;
    check_gram(&[0, 2, 4], 3, 1500, false)?;
    check_gram(&[0, 3, 400], 3, 1201, true)
}

#[test]
fn moments_take_weights_and_gaps() -> Result<()> {
    let Some(_gpu) = stand_in(None, |_| ()) else { return Ok(()) };
    check_gram(&[0, 1, 2], 3, 5003, true)
}

#[test]
fn a_model_too_large_for_a_buffer_is_refused() -> Result<()> {
    let Some(_gpu) = tiny() else { return Ok(()) };
    let (x, u) = (noise((1, 20_001, 2), 9), noise((1, 20_001, 1), 10));
    let result = driven(&[0, 20_000], 1)?.on(Device::Gpu)?.rollout(&x).driver(&u, &u).run(2);
    assert!(device_error(result).contains("too little memory"));
    Ok(())
}

#[test]
fn an_adapter_without_float64_serves_only_single_precision() -> Result<()> {
    let Some(_gpu) = stand_in(None, |gpu| gpu.about.float64 = false) else { return Ok(()) };
    let model = crate::doctest::fitted()?;
    assert!(device_error(model.on(Device::Gpu)).contains("float64"));
    let history = crate::doctest::lorenz()?;
    assert_close(&model.on(Device::GpuF32)?.forecast(&history, 3)?, &model.forecast(&history, 3)?, 1e-3);
    Ok(())
}

#[test]
fn a_lost_device_is_an_error_but_streams_go_on() -> Result<()> {
    let Some(gpu) = stand_in(None, |_| ()) else { return Ok(()) };
    let (model, history) = (crate::doctest::fitted()?.on(Device::Gpu)?, crate::doctest::lorenz()?);
    let expected = model.forecast(&history, 5)?;
    gpu.device.destroy();
    assert!(device_error(model.forecast(&history, 5)).contains("lost"));
    assert_close(&model.stream(&[(&history).into()])?.forecast(5, &[])?, &expected, 1e-9);
    Ok(())
}

#[test]
fn a_shader_that_lavapipe_cuts_short_is_never_believed() -> Result<()> {
    let Some(_gpu) = stand_in(None, |gpu| (gpu.budget.turns, gpu.budget.cost) = (1 << 20, 1 << 40)) else {
        return Ok(());
    };
    let (model, x, u) = (driven(&[0], 1)?, noise((1, 1, 2), 11), noise((1, 100_000, 1), 12));
    let run = |model: &Model| model.rollout(&x).driver(u.slice(s![.., ..1, ..]), &u).run(100_000);
    match run(&model.on(Device::Gpu)?) {
        Ok(found) => assert_close(&found[0], &run(&model)?[0], 1e-12),
        result => assert!(device_error(result).contains("cut a shader short")),
    }
    Ok(())
}

#[test]
fn any_real_gpu_comes_before_software() {
    let of = |float64, kind| {
        rank(&Adapter { name: String::new(), backend: String::new(), float64, software: kind == DeviceType::Cpu }, kind)
    };
    let (discrete, integrated) = (DeviceType::DiscreteGpu, DeviceType::IntegratedGpu);
    let ranks = [of(true, discrete), of(true, integrated), of(false, discrete), of(true, DeviceType::Cpu)];
    assert!(ranks.is_sorted_by(|a, b| a < b));
}
