//! Fits a model to the Lorenz system and forecasts it: `cargo run --release --example forecast`.

use ngrc::ndarray::s;
use ngrc::{Graph, NgReservoir, Readout, Standardize, Training, systems::Lorenz};

const TRAIN: usize = 3000;
const HORIZON: usize = 1000;

fn main() -> ngrc::Result<()> {
    let data = Lorenz::default().sample(TRAIN + HORIZON, 1000)?;
    let (known, truth) = (data.slice(s![..TRAIN, ..]), data.slice(s![TRAIN.., ..]));

    let features = NgReservoir::builder(3).k(2).p(2).build()?;
    let readout = Readout::new(features.feature_dim(), 3).name("next").alpha(1e-3);
    let mut graph = Graph::new();
    let input = graph.input(3)?;
    let scaled = graph.add(Standardize::new(3), &[input])?;
    let features = graph.add(features, &[scaled])?;
    let next = graph.add(readout, &[features])?;

    // One row fills the delay buffer, and each training row's target is the row after it.
    let training = Training::new(known.slice(s![..1, ..]), known.slice(s![1..TRAIN - 1, ..]));
    let model = graph.build(&[next])?.fit(&training.target("next", known.slice(s![2.., ..])))?;
    println!("{model}");

    let errors = model.forecast(known, HORIZON)? - truth;
    let held = errors.rows().into_iter().take_while(|error| error.dot(error).sqrt() < 4.0).count();
    println!("The forecast stayed within 4 of the truth for {held} steps.");
    Ok(())
}
