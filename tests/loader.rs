//! A seeded property test of the loader: whatever a file holds, neither loading nor running it panics.
//!
//! Each altered file gets a right checksum, so that it reaches the checks behind that one.
//! `NGRC_FUZZ_CASES` sets the number of cases.

mod estimators;

use std::panic::{RefUnwindSafe, catch_unwind};

use fastrand::Rng;
use ndarray::Array3;
use ngrc::{Batch, Error, Forecaster, Model, OnDivergence, Training};
use serde_json::{Value, json};

const FILES: [&[u8]; 2] = [include_bytes!("fixtures/lorenz-v1.ngrc"), include_bytes!("fixtures/every-layer-v1.ngrc")];

fn seal(bytes: &mut [u8]) {
    let key = br#"\"checksum\":\""#;
    let Some(start) = bytes.windows(key.len()).position(|window| window == key) else { return };
    let place = start + key.len()..start + key.len() + 8;
    if place.end <= bytes.len() {
        bytes[place.clone()].fill(b'0');
        let sum = format!("{:08x}", crc32fast::hash(bytes));
        bytes[place].copy_from_slice(sum.as_bytes());
    }
}

/// Rewrites a file's table of tensors and its description of the model.
fn edited(file: &[u8], edit: impl FnOnce(&mut Value, &mut Value)) -> Vec<u8> {
    let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    let mut table: Value = serde_json::from_slice(header).unwrap();
    let metadata = table.as_object_mut().unwrap().remove("__metadata__").unwrap();
    let mut document: Value = serde_json::from_str(metadata["ngrc"].as_str().unwrap()).unwrap();
    edit(&mut table, &mut document["contents"]);
    table["__metadata__"] = json!({ "ngrc": document.to_string() });
    let header = table.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// The JSON pointer of everything inside `value`.
fn pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(i, item)| (format!("{prefix}/{i}"), item)).collect(),
        Value::Object(items) => items.iter().map(|(key, item)| (format!("{prefix}/{key}"), item)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(pointer, child)| pointers(child, &pointer).into_iter().chain([pointer])).collect()
}

fn alter(root: &mut Value, random: &mut Rng) {
    // An estimator's many candidates are only reported, and would take most of the draws.
    let places: Vec<_> = pointers(root, "").into_iter().filter(|place| !place.contains("/candidates/")).collect();
    let (Some(place), Some(other)) = (random.choice(&places), random.choice(&places)) else { return };
    let (other, value) = (root.pointer(other).unwrap().clone(), root.pointer_mut(place).unwrap());
    match (random.u8(..8), value) {
        (0, value) => *value = other,
        (1, value) => {
            *value = json!([null, [], {}, "", "add", "concatenate", -1, 0.5, [0], [2, 0]])[random.usize(..10)].clone()
        }
        (2..=3, Value::Array(items)) => drop(items.pop()),
        (4..=5, Value::Array(items)) => items.extend(items.first().cloned()),
        (_, Value::Array(items)) => random.shuffle(items),
        (_, Value::Bool(flag)) => *flag = !*flag,
        (_, value) if value.is_f64() => *value = json!([0.0, -1.0, 5e-324, 1e-200, 1e200, f64::MAX][random.usize(..6)]),
        (2..=3, value) => *value = json!([101, 1 << 31, (1 << 32) - 1, 1 << 32, 1 << 63, u64::MAX][random.usize(..6)]),
        (_, value) => *value = json!(random.u8(..8)),
    }
}

fn altered_file(file: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = file.to_vec();
    let (at, length) = (random.usize(..bytes.len()), bytes.len());
    match random.u8(..16) {
        0 => bytes.truncate(at),
        1 => bytes[at] = random.u8(..),
        2 => bytes[at] ^= 1 << random.u8(..8),
        3 => {
            let value = [f64::NAN, f64::INFINITY, f64::MAX, 5e-324][random.usize(..4)];
            let values = (length - 8 - u64::from_le_bytes(file[..8].try_into().unwrap()) as usize) / 8;
            bytes[length - 8 * random.usize(1..=values)..][..8].copy_from_slice(&value.to_le_bytes());
        }
        4 => bytes = edited(&bytes, |table, _| alter(table, random)),
        _ => bytes = edited(&bytes, |_, contents| (0..random.u8(1..3)).for_each(|_| alter(contents, random))),
    }
    seal(&mut bytes);
    bytes
}

/// Calls all that a model offers. Any call may fail, but none may panic.
fn exercise(model: &Model) {
    assert_eq!(Model::from_bytes(&model.to_bytes().unwrap()).unwrap().to_string(), model.to_string());
    // A sound model can be too large to run quickly.
    if model.input_widths().iter().chain(model.output_widths()).any(|&width| width > 1000)
        || model.warmup_length() > 1000
    {
        return;
    }
    let series =
        |width| Array3::from_shape_fn((1, 60, width), |(_, time, channel)| ((time * (channel + 1)) as f64).sin());
    let data: Vec<Array3<f64>> = model.input_widths().iter().copied().map(series).collect();
    let inputs: Vec<Batch> = data.iter().map(Batch::from).collect();
    let _ = model.state(1).and_then(|mut state| model.run(&inputs, &mut state));
    let _ = data[1..].iter().fold(model.rollout(&data[0]), |rollout, driver| rollout.driver(driver, driver)).run(20);
    if let Ok(mut stream) = model.stream(&inputs) {
        let _ = stream.step(&vec![0.5; model.input_widths().iter().sum()]);
        let _ = stream.forecast(5, &data[1..].iter().flat_map(|driver| driver.outer_iter()).collect::<Vec<_>>());
    }
    let training = data[1..].iter().fold(Training::new(&data[0], &data[0]), |all, driver| all.driver(driver, driver));
    let names = ["next", "first"].into_iter().filter(|name| model.readout(name).is_some());
    let _ = model.fit(&names.fold(training, |all, name| all.target(name, &data[0])));
}

#[test]
fn a_resealed_file_loads_as_the_same_model() {
    for file in FILES {
        let mut bytes = edited(file, |_, _| {});
        seal(&mut bytes);
        let saved = |bytes| Model::from_bytes(bytes).unwrap().to_bytes().unwrap();
        assert_eq!(saved(&bytes), saved(file));
    }
}

#[test]
fn every_truncation_and_every_flipped_bit_is_refused() {
    let refused = |bytes: &[u8]| matches!(Model::from_bytes(bytes), Err(Error::File(_)));
    let mut bytes = FILES[0].to_vec();
    for at in 0..bytes.len() {
        assert!(refused(&bytes[..at]), "cut at {at}");
        for bit in 0..8 {
            bytes[at] ^= 1 << bit;
            assert!(refused(&bytes), "bit {bit} of byte {at}");
            bytes[at] ^= 1 << bit;
        }
    }
}

/// Alters each of `files` in turn, and gives it to `open` with its position.
fn fuzz(files: &[&[u8]], open: impl Fn(usize, &[u8]) -> ngrc::Result<()> + RefUnwindSafe) {
    let cases: u64 = std::env::var("NGRC_FUZZ_CASES").map_or(4000, |cases| cases.parse().unwrap());
    let (mut loaded, mut panicked) = (0, Vec::new());
    for seed in 0..cases {
        let index = seed as usize % files.len();
        let bytes = altered_file(files[index], &mut Rng::with_seed(seed));
        match catch_unwind(|| open(index, &bytes)) {
            Ok(Ok(())) => loaded += 1,
            Ok(Err(error)) => assert!(matches!(error, Error::File(_)), "seed {seed}: {error}"),
            Err(_) => panicked.push(seed),
        }
    }
    println!("{loaded} of {cases} altered files loaded");
    assert!(panicked.is_empty(), "seeds {panicked:?} panicked");
    assert!(loaded > cases / 20, "too few files reach the engine to test it");
}

#[test]
fn an_altered_file_is_refused_or_runs_with_no_panic() {
    fuzz(&FILES, |_, bytes| Model::from_bytes(bytes).map(|model| exercise(&model)));
}

#[test]
fn version_1_estimators_from_python_forecast_and_learn_as_they_did() -> ngrc::Result<()> {
    let expected: Value = serde_json::from_str(include_str!("fixtures/estimator-v1.json")).unwrap();
    for (name, file) in [
        ("plain", &include_bytes!("fixtures/estimator-plain-v1.ngrc")[..]),
        ("filtered", include_bytes!("fixtures/estimator-filtered-v1.ngrc")),
    ] {
        let model = Forecaster::from_bytes(file)?;
        let learned = model.partial_fit(ndarray::aview1(&[0.5, 0.97, 0.11]), 1.0)?;
        for (key, model) in [("forecast", model), ("learned", learned)] {
            for (step, value) in model.forecast(4)?.iter().enumerate() {
                assert!((value - expected[name][key][step].as_f64().unwrap()).abs() < 1e-8, "{name} {key} {step}");
            }
        }
    }
    Ok(())
}

/// Calls all that an estimator offers. Any call may fail, but none may panic.
fn exercise_estimator(model: &Forecaster, kind: &estimators::Kind) {
    let _ = (model.to_string(), model.to_bytes(), model.candidates(), model.coefficients(), model.feature_names(&[]));
    let (inputs, all) = (kind.inputs(60), kind.data(60));
    let plan = kind.drivers.as_ref().map(Batch::from);
    for outlook in [model.outlook(), model.outlook().history(inputs.clone())] {
        let outlook = plan.iter().cloned().fold(outlook, ngrc::Outlook::drivers);
        let _ = (outlook.forecast(20), outlook.interval(200, 0.9));
    }
    let _ = (model.predict(inputs.clone()), model.backtest(inputs.clone(), 3), model.score(all.clone()));
    let _ = model.partial_fit(all, 0.99).map(|later| later.forecast(5));
    if let Ok(mut live) = model.stream(inputs) {
        for [row, drivers, next] in kind.steps(60..63) {
            let _ = live.step_driven(&row, &drivers, &next);
        }
        let _ = live.forecast(5, plan, OnDivergence::Raise);
    }
}

#[test]
fn an_altered_estimator_is_refused_or_runs_with_no_panic() -> ngrc::Result<()> {
    let kinds = estimators::every_kind()?;
    let files = kinds.iter().map(|(_, model)| model.to_bytes()).collect::<ngrc::Result<Vec<_>>>()?;
    let kinds: Vec<_> = kinds.into_iter().map(|(kind, _)| kind).collect();
    fuzz(&files.iter().map(Vec::as_slice).collect::<Vec<_>>(), |index, bytes| {
        Forecaster::from_bytes(bytes).map(|model| exercise_estimator(&model, &kinds[index]))
    });
    Ok(())
}
