//! Serves many streams from threads, with a Lorenz model that Python saved:
//! `cargo run --release --example serve -- tests/fixtures/lorenz-v1.ngrc`.
//!
//! It prints a line for each sensor: the value forecast for 50 steps after its last measurement.

use std::error::Error;

use ngrc::ndarray::s;
use ngrc::{Model, systems::Lorenz};

const THREADS: usize = 4;
const SENSORS_PER_THREAD: usize = 8;
const HISTORY: usize = 100;
const MEASUREMENTS: usize = 400;
const HORIZON: usize = 50;

/// Follows one simulated sensor, and then looks ahead.
fn follow(model: &Model, sensor: usize) -> ngrc::Result<Vec<f64>> {
    let feed = Lorenz::default().sample(HISTORY + MEASUREMENTS, 1000 + 100 * sensor)?;
    let mut stream = model.stream(&[feed.slice(s![..HISTORY, ..]).into()])?;
    for row in feed.slice(s![HISTORY.., ..]).rows() {
        // Each step gives the prediction of the next row, and allocates nothing.
        stream.step(&[row[0], row[1], row[2]])?;
    }
    Ok(stream.forecast(HORIZON, &[])?.row(HORIZON - 1).to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    // A model never changes, so the threads share it with no lock.
    let model = &Model::load(std::env::args_os().nth(1).ok_or("usage: serve MODEL_FILE")?)?;
    std::thread::scope(|scope| {
        let start = |thread: usize| {
            let sensors = thread * SENSORS_PER_THREAD..(thread + 1) * SENSORS_PER_THREAD;
            scope.spawn(move || sensors.map(|sensor| follow(model, sensor)).collect::<ngrc::Result<Vec<_>>>())
        };
        for thread in (0..THREADS).map(start).collect::<Vec<_>>() {
            thread.join().map_err(|_| "a thread panicked")??.iter().for_each(|ahead| println!("{ahead:?}"));
        }
        Ok(())
    })
}
