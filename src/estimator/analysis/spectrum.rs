//! Lyapunov exponents, by carrying an orthonormal frame along the model's own orbit.
//!
//! The state is the whole window in standardised units. Exponents do not depend on units or on warps.

use faer::Mat;
use ndarray::{Array1, Axis, s};

use super::Probe;
use crate::error::{Result, require};
use crate::estimator::Forecaster;
use crate::{memory, work};

/// The orbit and the frame settle for one step in this many before anything is counted.
const SETTLE: usize = 10;

impl Forecaster {
    /// The largest Lyapunov exponents, falling, per unit of time if rows are `dt` apart.
    ///
    /// They are averaged over `steps` of a free run from the end of training, with each driver held at its value
    /// in `drivers`. `count` is `k · channels` unless given.
    ///
    /// With `k > 1` the model has more directions than the system. The extra exponents are spurious, and can lie
    /// between the true ones. Where the channels are the whole state, fit with `k = 1`.
    ///
    /// ```
    /// let henon = ngrc::systems::Henon::default().sample(500, 100)?;
    /// let model = ngrc::Ngrc::new().k([1]).s([1]).p([2]).alpha([0.0]).fit(&henon)?;
    /// let spectrum = model.lyapunov_spectrum(1.0, &[], 10_000, None)?;
    /// assert!((spectrum[0] - 0.42).abs() < 0.02 && (spectrum.sum() - 0.3_f64.ln()).abs() < 1e-9);
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn lyapunov_spectrum(
        &self,
        dt: f64,
        drivers: &[f64],
        steps: usize,
        count: Option<usize>,
    ) -> Result<Array1<f64>> {
        self.check_autonomous(drivers)?;
        let (law, channels, lags) = (self.law(), self.law().frame().channels, self.law().form.layer.lags());
        let (reach, count) = (law.form.reach(), count.unwrap_or(lags.len() * channels));
        let size = reach * channels;
        require!(dt > 0.0 && dt.is_finite(), "dt must be the positive time between rows, got {dt}");
        require!(steps >= 1, "steps must be at least 1, got 0");
        require!((1..=size).contains(&count), "count must be from 1 to the window's {size} values, got {count}");
        memory::afford(4.0 * size as f64 * count as f64, || format!("{count} Lyapunov exponents"))?;
        let total = steps.saturating_add(steps / SETTLE).saturating_add(2 * reach);
        let launch = self.released(drivers, 1, total)?;
        let orbit = law.rolled(&launch, total)?.index_axis_move(Axis(0), 0);
        let lasted = orbit.column(0).iter().take_while(|value| value.is_finite()).count();
        require!(
            lasted == total,
            "the model's free run diverged after {lasted} steps, so it has no attractor to average over; \
             leave k, s, p and alpha to the search, train on more data, or lower steps"
        );

        let (mut probe, mut random, mut sums) = (Probe::new(law)?, fastrand::Rng::with_seed(0), vec![0.0; count]);
        let mut frame = Mat::from_fn(size, count, |_, _| random.f64() - 0.5).qr().compute_thin_Q();
        let (mut slopes, stage) = (Mat::zeros(channels, channels), work::Stage::begin("Lyapunov spectrum", total));
        for end in reach + 1..=total {
            probe.visit(
                orbit.slice(s![end - reach..end, ..]),
                launch.drivers.slice(s![0, end - 1..end - 1 + reach, ..]),
            )?;
            // Every row of the window moves back by one, and the newest also gains its increment.
            let mut moved = Mat::from_fn(size, count, |i, j| frame[(i.checked_sub(channels).unwrap_or(i), j)]);
            for (tap, lag) in lags.iter().enumerate() {
                ndarray::indices((channels, channels))
                    .into_iter()
                    .for_each(|(output, c)| slopes[(output, c)] = probe.standard_slope(output, tap, c));
                let mut newest = moved.subrows_mut(0, channels);
                newest += &slopes * frame.subrows(lag * channels, channels);
            }
            let factors = moved.qr();
            if end > total - steps {
                sums.iter_mut().enumerate().for_each(|(i, sum)| *sum += factors.thin_R()[(i, i)].abs().ln());
            }
            frame = factors.compute_thin_Q();
            stage.advance(1)?;
        }
        sums.sort_by(|a: &f64, b| b.total_cmp(a));
        Ok(Array1::from(sums) / steps as f64 / dt)
    }
}
