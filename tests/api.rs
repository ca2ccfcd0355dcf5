//! The crate as a service uses it.

use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, array, s};
use ngrc::{Batch, Error, Graph, Layer, Model, NgReservoir, OnDivergence, Readout, Result, State, Stream, Training};

/// `x[t+1] = 0.5 x[t] - 0.2 x[t-1]² + u[t]`, and its random driver `u`.
fn driven(rows: usize) -> (Array2<f64>, Array2<f64>) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut x, u) = (Array2::<f64>::zeros((rows, 1)), Array2::from_shape_simple_fn((rows, 1), || random.f64() - 0.5));
    for t in 1..rows - 1 {
        x[(t + 1, 0)] = 0.5 * x[(t, 0)] - 0.2 * x[(t - 1, 0)].powi(2) + u[(t, 0)];
    }
    (x, u)
}

fn rows(series: &Array2<f64>, rows: std::ops::Range<usize>) -> ArrayView2<'_, f64> {
    series.slice(s![rows, ..])
}

fn unfitted() -> Result<Model> {
    let mut graph = Graph::new();
    let inputs = [graph.input(1)?, graph.input(1)?];
    let both = graph.add(Layer::Concatenate, &inputs)?;
    let features = graph.add(NgReservoir::builder(2).constant(false).build()?, &[both])?;
    let next = graph.add(Readout::new(14, 1).name("next").alpha(1e-12), &[features])?;
    graph.build(&[next])
}

fn fitted(x: &Array2<f64>, u: &Array2<f64>) -> Result<Model> {
    let end = x.nrows();
    let training = Training::new(rows(x, 0..1), rows(x, 1..end - 1)).driver(rows(u, 0..1), rows(u, 1..end - 1));
    unfitted()?.fit(&training.target("next", rows(x, 2..end)))
}

/// `x[t+1] = x[t]²`.
fn squaring() -> Result<Model> {
    let mut graph = Graph::new();
    let x = graph.input(1)?;
    let square = graph.add(Layer::Power(2.0), &[x])?;
    graph.build(&[square])
}

#[test]
fn models_streams_states_and_errors_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    shared::<(Model, Stream, State, Error)>();
}

#[test]
fn a_fit_finds_the_equation_of_a_driven_system() -> Result<()> {
    let (x, u) = driven(500);
    let model = fitted(&x, &u)?;
    let names = NgReservoir::builder(2).constant(false).build()?.feature_names()?;
    for (name, weight) in names.iter().zip(model.readout("next").unwrap().weight().unwrap()) {
        let terms = [("x0[t]", 0.5), ("x0[t-1]^2", -0.2), ("x1[t]", 1.0)];
        let expected = terms.iter().find(|(term, _)| term == name).map_or(0.0, |term| term.1);
        assert!((weight - expected).abs() < 1e-8, "{name} has {weight}");
    }
    let forecast = model.rollout(rows(&x, 0..400)).driver(rows(&u, 0..400), rows(&u, 400..499)).run(100)?;
    assert!((&forecast[0] - &rows(&x, 400..500)).iter().all(|error| error.abs() < 1e-8));
    Ok(())
}

#[test]
fn a_stream_gives_the_bits_of_a_run_and_of_a_forecast() -> Result<()> {
    let (x, u) = driven(300);
    let model = fitted(&x, &u)?;
    let whole = model.run(&[(&x).into(), (&u).into()], &mut model.state(1)?)?;
    let mut stream = model.stream(&[rows(&x, 0..2).into(), rows(&u, 0..2).into()])?;
    for t in 2..200 {
        assert_eq!(stream.step(&[x[(t, 0)], u[(t, 0)]])?, [whole[0][(0, t, 0)]]);
        let horizon = 1 + t % 5;
        let future = rows(&u, t + 1..t + horizon);
        let expected = model.rollout(rows(&x, 0..t + 1)).driver(rows(&u, 0..t + 1), future).run(horizon)?;
        assert_eq!(stream.forecast(horizon, &[future])?, expected[0].index_axis(Axis(0), 0));
    }
    Ok(())
}

#[test]
fn a_refused_row_leaves_a_stream_as_it_was() -> Result<()> {
    let (x, u) = driven(100);
    let mut stream = fitted(&x, &u)?.stream(&[(&x).into(), (&u).into()])?;
    let mut untouched = stream.clone();
    for row in [&[1.0][..], &[1.0, f64::NAN], &[f64::INFINITY, 1.0], &[1.0, 2.0, 3.0]] {
        assert!(matches!(stream.step(row), Err(Error::Invalid(_))));
    }
    assert_eq!(stream.step(&[0.1, 0.2])?, untouched.step(&[0.1, 0.2])?);
    Ok(())
}

#[test]
fn a_stream_checks_its_drivers_at_every_horizon() -> Result<()> {
    let (x, u) = driven(100);
    let stream = fitted(&x, &u)?.stream(&[(&x).into(), (&u).into()])?;
    assert!(stream.forecast(0, &[u.view()]).is_err());
    for drivers in [&[][..], &[rows(&u, 0..3)], &[u.view(), u.view()], &[Array2::zeros((9, 2)).view()]] {
        let message = stream.forecast(5, drivers).unwrap_err().to_string();
        assert!(message.contains("driver") && !message.contains("history"), "{message}");
    }
    let mut gap = Array2::zeros((9, 1));
    gap[(2, 0)] = f64::NAN;
    let message = stream.forecast(5, &[gap.view()]).unwrap_err().to_string();
    assert!(message.contains("row 2"), "{message}");
    Ok(())
}

#[test]
fn a_stream_forecast_diverges_where_the_model_does() -> Result<()> {
    let (x, u) = driven(100);
    let (model, zeros) = (fitted(&x, &u)?, Array2::zeros((50, 1)));
    let step = |error| if let Error::Diverged { step, partial, .. } = error { Some((step, partial)) } else { None };
    for size in [30.0, 1e5] {
        let history = Array2::from_elem((2, 1), size);
        let stream = model.stream(&[(&history).into(), rows(&zeros, 0..2).into()])?;
        let expected = model.rollout(&history).driver(rows(&zeros, 0..2), &zeros).run(50).err().and_then(step);
        assert!(expected.is_some());
        assert_eq!(stream.forecast(50, &[zeros.view()]).err().and_then(step), expected);
    }
    Ok(())
}

#[test]
fn divergence_names_the_series_and_leaves_the_state() -> Result<()> {
    let (model, history) = (squaring()?, array![[[0.5]], [[2.0]]]);
    let mut state = model.state(2)?;
    let Err(Error::Diverged { series, step, partial, .. }) = model.rollout(&history).state(&mut state).run(9) else {
        panic!("2 to the 32nd is over a million times 2");
    };
    assert_eq!((series, step, state), (1, 4, model.state(2)?));
    assert_eq!(partial.slice(s![1, .., 0]), array![4.0, 16.0, 256.0, 65536.0]);
    let kept = model.rollout(&history).on_divergence(OnDivergence::Nan).run(9)?.remove(0);
    assert_eq!(kept.mapv(f64::is_nan), Array3::from_shape_fn((2, 9, 1), |(series, step, _)| series == 1 && step >= 4));
    Ok(())
}

#[test]
fn any_layout_and_either_precision_is_read() -> Result<()> {
    let (model, values) = (squaring()?, Array1::range(0.0, 200.0, 1.0));
    let (single, backwards) = (values.mapv(|value| value as f32), Array1::range(199.5, -0.5, -0.5));
    for series in [Batch::from(&values), (&single).into(), backwards.slice(s![..;-2]).into()] {
        assert_eq!(model.run(&[series], &mut model.state(1)?)?[0].slice(s![0, .., 0]), &values * &values);
    }
    Ok(())
}

#[test]
fn a_fit_has_the_same_bits_on_any_pool() -> Result<()> {
    let (x, u) = driven(200_000);
    let on = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| fitted(&x, &u)?.to_bytes())
    };
    assert_eq!(on(1)?, on(5)?);
    Ok(())
}

#[test]
fn misuse_is_an_error_of_the_right_kind() -> Result<()> {
    let (x, u) = driven(100);
    let (model, mut graph) = (fitted(&x, &u)?, Graph::new());
    let (own, foreign) = (graph.input(2)?, Graph::new().input(2)?);
    let invalid = [
        graph.input(0).err(),
        graph.add(Layer::Sin, &[foreign]).err(),
        graph.add(Layer::Select(vec![2]), &[own]).err(),
        graph.add(Readout::new(3, 1), &[own]).err(),
        graph.add(Readout::new(2, 1).alpha(f64::NAN), &[own]).err(),
        graph.build(&[]).err(),
        model.forecast(&x, 10).err(),
        model.run(&[], &mut model.state(1)?).err(),
        model.run(&[(&x).into(), (&u).into()], &mut model.state(2)?).err(),
        model.stream(&[rows(&x, 0..1).into(), rows(&u, 0..1).into()]).err(),
        model.fit(&Training::new(&x, &x).driver(&u, &u).target("other", &x)).err(),
    ];
    for (case, error) in invalid.iter().enumerate() {
        assert!(matches!(error, Some(Error::Invalid(_))), "case {case}: {error:?}");
    }
    assert!(matches!(unfitted()?.stream(&[(&x).into(), (&u).into()]), Err(Error::NotFitted(_))));
    assert!(matches!(squaring()?.forecast(&x, usize::MAX), Err(Error::Memory { .. })));
    assert!(matches!(model.state(usize::MAX), Err(Error::Memory { .. })));
    assert!(matches!(squaring()?.state(usize::MAX), Err(Error::Memory { .. })));
    assert!(matches!(Model::load(tempfile::tempdir()?.path().join("absent")), Err(Error::Io(_))));
    Ok(())
}
