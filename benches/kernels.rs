//! Times the kernels through the public API. Run it with `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use ngrc::ndarray::{Array2, ArrayView2, s};
use ngrc::{Batch, Graph, Model, NgReservoir, Ngrc, Readout, Result, Solver, Training};

const ROWS: usize = 20_000;
const WARMUP: usize = 40;

/// A name, the taps and the degree. With three channels they give 28 and 455 features.
const SHAPES: [(&str, usize, usize); 2] = [("small", 2, 2), ("cubic", 4, 3)];

/// Noisy tones: any shape fits them to a bounded model, so no forecast ends early.
fn signal() -> Array2<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    Array2::from_shape_fn((ROWS, 3), |(t, c)| (t as f64 * [0.23, 0.38, 0.1][c]).sin() + 0.2 * random.f64())
}

/// The feature map, followed by a readout if a solver is given.
fn model(k: usize, p: usize, solver: Option<Solver>) -> Result<Model> {
    let layer = NgReservoir::builder(3).k(k).p(p).cumulative(true).build()?;
    let (mut graph, width) = (Graph::new(), layer.feature_dim());
    let input = graph.input(3)?;
    let mut output = graph.add(layer, &[input])?;
    if let Some(solver) = solver {
        output = graph.add(Readout::new(width, 3).name("next").alpha(1e-3).solver(solver), &[output])?;
    }
    graph.build(&[output])
}

fn bench_shape(criterion: &mut Criterion, name: &str, k: usize, p: usize, x: ArrayView2<f64>) -> Result<()> {
    let mut group = criterion.benchmark_group(name);
    group.sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));

    let (features, input) = (model(k, p, None)?, [x.slice(s![..500, ..]).into()]);
    let mut state = features.state(1)?;
    group.throughput(Throughput::Elements(500));
    group.bench_function("features", |b| b.iter(|| features.run(&input, &mut state).unwrap()));

    let history = x.slice(s![..WARMUP, ..]);
    let training =
        Training::new(history, x.slice(s![WARMUP..ROWS - 1, ..])).target("next", x.slice(s![WARMUP + 1.., ..]));
    group.throughput(Throughput::Elements((ROWS - WARMUP - 1) as u64));
    for (label, solver) in [("fit-auto", Solver::Auto), ("fit-cholesky", Solver::Cholesky), ("fit-qr", Solver::Qr)] {
        let unfitted = model(k, p, Some(solver))?;
        group.bench_function(label, |b| b.iter(|| unfitted.fit(&training).unwrap()));
    }

    let fitted = model(k, p, Some(Solver::Auto))?.fit(&training)?;
    for (label, series, horizon) in [("forecast-one", 1, 10_000), ("forecast-batch", 256, 500)] {
        let histories: Batch = (0..series).map(|i| x.slice(s![7 * i..7 * i + WARMUP, ..])).collect();
        group.throughput(Throughput::Elements((series * horizon) as u64));
        group.bench_function(label, |b| b.iter(|| fitted.forecast(histories.clone(), horizon).unwrap()));
    }

    let mut stream = fitted.stream(&[history.into()])?;
    let mut rows = x.as_slice().expect("the signal is contiguous").chunks_exact(3).cycle();
    group.throughput(Throughput::Elements(1));
    group.bench_function("stream-step", |b| b.iter(|| stream.step(black_box(rows.next().unwrap())).unwrap()[0]));

    let settings = Ngrc::new().k([k]).s([1]).p([p]).alpha([1e-3]);
    let forecaster = settings.fit(x)?;
    let mut live = forecaster.stream(x)?;
    group.bench_function("live-step", |b| b.iter(|| live.step(black_box(rows.next().unwrap())).unwrap()[0]));
    group.throughput(Throughput::Elements(ROWS as u64));
    group.bench_function("estimator-fit", |b| b.iter(|| settings.fit(x).unwrap()));
    group.bench_function("estimator-predict", |b| b.iter(|| forecaster.predict(x).unwrap()));
    group.throughput(Throughput::Elements(10_000));
    group.bench_function("estimator-forecast", |b| b.iter(|| forecaster.forecast(10_000).unwrap()));
    group.finish();
    Ok(())
}

fn main() -> Result<()> {
    let (mut criterion, x) = (Criterion::default().configure_from_args(), signal());
    for (name, k, p) in SHAPES {
        bench_shape(&mut criterion, name, k, p, x.view())?;
    }
    criterion.final_summary();
    Ok(())
}
