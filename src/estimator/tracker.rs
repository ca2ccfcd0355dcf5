//! Follows one series a row at a time, bridging gaps and filtering noise. It allocates only when opened.

use super::data::Data;
use super::filter::Filter;
use super::law::Law;
use super::stencil::Stencil;
use crate::error::Result;
use crate::kernels::{Aligned, Quad, vectorized, zeroed};
use crate::work;

#[derive(Clone, Debug)]
pub(crate) struct Tracker {
    pub law: Law,
    /// Newest first. Each row holds the series, then the drivers that bear on the next row.
    pub window: Vec<f64>,
    /// Each tap's place in the window, its mean, and the inverse of its scale.
    taps: Vec<(usize, f64, f64)>,
    /// The standardised taps of the last prediction.
    pub variables: Vec<f64>,
    /// In the model's units.
    pub prediction: Vec<f64>,
    /// The derivatives at the last prediction, if they were asked for or there is a filter.
    pub slopes: Vec<f64>,
    pub filter: Option<Filter>,
    fence: Vec<[f64; 2]>,
    stencil: Option<Stencil>,
    scratch: Aligned<Quad>,
}

impl Tracker {
    pub fn new(law: &Law, with_slopes: bool) -> Result<Self> {
        let (frame, lags) = (law.frame(), law.form.layer.lags());
        let (width, inputs) = (frame.width(), &frame.inputs);
        let taps: Vec<_> = lags
            .iter()
            .flat_map(|lag| (0..width).map(move |c| (lag * width + c, inputs.extent.mean[c], 1.0 / inputs.scale(c))))
            .collect();
        let slopes = (with_slopes || law.noise.is_some()).then(|| law.slopes()).transpose()?;
        Ok(Self {
            window: vec![0.0; (law.form.layer.warmup_length() + 1) * width],
            variables: vec![0.0; taps.len()],
            prediction: vec![0.0; frame.outputs()],
            slopes: vec![0.0; slopes.map_or(0, |_| frame.outputs() * taps.len())],
            filter: law.noise.as_ref().map(|noise| Filter::new(noise, lags.len())),
            fence: if law.fenced { frame.fence() } else { Vec::new() },
            scratch: zeroed(law.value()?.scratch(1).max(slopes.map_or(0, |slopes| slopes.scratch(1)))),
            stencil: frame.local.map(|local| Stencil::new(law, local)).transpose()?,
            law: law.clone(),
            taps,
        })
    }

    /// Fills the window from which `row` is predicted, with rows that are complete.
    pub fn start(&mut self, data: &Data, series: usize, row: usize) {
        let frame = self.law.frame();
        for (back, slot) in self.window.chunks_exact_mut(frame.width()).enumerate() {
            let (values, drivers) = slot.split_at_mut(frame.channels);
            fill(values, data.series.0[series].row(row - usize::from(!frame.infers) - back));
            if let Some(all) = &data.drivers {
                // The newest drivers may lie past the history's end, and are given again with the prediction.
                fill(drivers, all.0[series].row((row - frame.driver_lag - back).min(data.length(series) - 1)));
            }
        }
        if let (Some(filter), Some(noise)) = (&mut self.filter, &self.law.noise) {
            filter.restart(noise);
        }
    }

    /// Sets the drivers that bear on the next prediction.
    pub fn drive(&mut self, drivers: impl Iterator<Item = f64>) {
        let frame = self.law.frame();
        fill(&mut self.window[frame.channels..frame.width()], drivers);
    }

    /// The next row, or `y`, from the window as it stands.
    pub fn predict(&mut self) -> Result<&[f64]> {
        for (variable, &(place, mean, scale)) in self.variables.iter_mut().zip(&self.taps) {
            *variable = (self.window[place] - mean) * scale;
        }
        let (value, slopes) = (self.law.value()?, (!self.slopes.is_empty()).then(|| self.law.slopes()).transpose()?);
        let variables = self.variables.as_chunks::<1>().0;
        match &mut self.stencil {
            Some(stencil) => {
                stencil.apply(value, self.variables.chunks_exact(self.law.frame().width()), 0, &mut self.prediction)
            }
            None => vectorized!(|simd| {
                for (polynomial, out) in [(Some(value), &mut self.prediction), (slopes, &mut self.slopes)] {
                    if let Some(polynomial) = polynomial {
                        polynomial.evaluate(simd, variables, out.as_chunks_mut::<1>().0, &mut self.scratch);
                    }
                }
            }),
        }
        let frame = self.law.frame();
        if !frame.infers {
            self.prediction.iter_mut().zip(&self.window).for_each(|(next, now)| *next += now);
        }
        for (c, (next, &[low, high])) in self.prediction.iter_mut().zip(&self.fence).enumerate() {
            if *next < low || *next > high {
                let [low, high] =
                    self.law.fence_around(c, [low, high], self.window[c..].iter().step_by(frame.width()).copied());
                *next = next.max(low).min(high);
            }
        }
        Ok(&self.prediction)
    }

    /// Takes the row that was just predicted. For NaN it takes the prediction.
    pub fn accept(&mut self, measured: &[f64]) {
        let frame = self.law.frame();
        let (channels, width, length) = (frame.channels, frame.width(), self.window.len());
        self.window.copy_within(..length - width, width);
        let (Some(filter), Some(noise)) = (&mut self.filter, &self.law.noise) else {
            for (c, (slot, &value)) in self.window.iter_mut().zip(measured).enumerate() {
                *slot = if value.is_nan() && !frame.infers { self.prediction[c] } else { value };
            }
            return;
        };
        filter.advance(noise, &self.slopes, width, |c| (measured[c] - self.prediction[c]) * self.taps[c].2);
        self.window[..channels].copy_from_slice(&self.prediction);
        for (row, corrections) in self.window.chunks_exact_mut(width).zip(filter.correction.chunks_exact(channels)) {
            row.iter_mut()
                .zip(corrections)
                .enumerate()
                .for_each(|(c, (value, correction))| *value += correction * frame.inputs.scale(c));
        }
        // A filter that has lost the series starts again from the measurement.
        if !filter.correction.iter().all(|correction| correction.abs() < 1e3) {
            filter.restart(noise);
            let known =
                measured.iter().zip(&self.prediction).map(|(&value, &own)| if value.is_nan() { own } else { value });
            self.window.chunks_exact_mut(width).for_each(|row| fill(row, known.clone()));
        }
    }

    /// Predicts `row` of the data, and takes it. `buffer` has a value for each channel.
    pub fn follow(&mut self, data: &Data, series: usize, row: usize, buffer: &mut [f64]) -> Result<()> {
        let infers = self.law.frame().infers;
        fill(buffer, data.series.0[series].row(row));
        if infers {
            self.accept(buffer);
        }
        if let Some(drivers) = &data.drivers {
            self.drive(drivers.0[series].row(row - self.law.frame().driver_lag));
        }
        self.predict()?;
        if !infers {
            self.accept(buffer);
        }
        work::check_at(row)
    }
}

pub(crate) fn fill(slots: &mut [f64], values: impl Iterator<Item = f64>) {
    slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
}
