//! Forecasts of a local model, whose sites are the lanes.

use ndarray::ArrayView2;

use super::law::Law;
use super::local::Local;
use crate::error::Result;
use crate::graph::{Reach, is_within};
use crate::kernels::polynomial::Polynomial;
use crate::kernels::{Aligned, Quad, vectorized, zeroed};
use crate::work;

/// Sites that one thread takes in a step.
const SHARE: usize = 1024;

/// Evaluates a local polynomial at a stretch of sites.
#[derive(Clone, Debug)]
pub(crate) struct Stencil {
    local: Local,
    sites: usize,
    variables: Aligned<f64>,
    scratch: Aligned<Quad>,
}

impl Stencil {
    pub fn new(law: &Law, local: Local) -> Result<Self> {
        let (variables, scratch) = (zeroed(32 * law.form.layer.variables()), zeroed(law.value()?.scratch(32)));
        Ok(Self { local, sites: law.frame().channels, variables, scratch })
    }

    /// Writes the increments of the sites from `first` on. Each tap is a standardised row of the sites and the drivers.
    pub fn apply<'a>(
        &mut self,
        polynomial: &Polynomial,
        taps: impl Iterator<Item = &'a [f64]> + Clone,
        first: usize,
        out: &mut [f64],
    ) {
        let (wide, narrow) = out.split_at_mut(out.len() / 32 * 32);
        self.in_lanes::<32>(polynomial, taps.clone(), first, wide);
        self.in_lanes::<8>(polynomial, taps, first + wide.len(), narrow);
    }

    fn in_lanes<'a, const N: usize>(
        &mut self,
        polynomial: &Polynomial,
        taps: impl Iterator<Item = &'a [f64]> + Clone,
        first: usize,
        out: &mut [f64],
    ) {
        let (local, sites, variables) = (self.local, self.sites, self.variables.as_chunks_mut::<N>().0);
        vectorized!(|simd| {
            for (first, out) in (first..).step_by(N).zip(out.chunks_mut(N)) {
                let mut rows = variables.iter_mut();
                for tap in taps.clone() {
                    let (values, drivers) = tap.split_at(sites);
                    for (padded, row) in (first..first + local.span()).zip(&mut rows) {
                        match padded.checked_sub(local.neighbors).and_then(|site| values.get(site..site + N)) {
                            Some(inside) => row.copy_from_slice(inside),
                            None => (0..N).for_each(|lane| row[lane] = values[local.site(padded + lane, sites)]),
                        }
                    }
                    drivers.iter().zip(&mut rows).for_each(|(&driver, row)| *row = [driver; N]);
                }
                let mut increments = [[0.0; N]];
                polynomial.evaluate(simd, variables, &mut increments, &mut self.scratch);
                out.copy_from_slice(&increments[0][..out.len()]);
            }
        })
    }
}

impl Law {
    /// Forecasts from one start within `fence`, and with NaN once any site has diverged.
    pub(super) fn roll_sites(
        &self,
        local: Local,
        window: ArrayView2<f64>,
        drivers: ArrayView2<f64>,
        fence: Option<&[[f64; 2]]>,
        out: &mut [f64],
    ) -> Result<()> {
        let (frame, polynomial, reach) = (self.frame(), self.value()?, self.form.reach());
        let (sites, width, bounds) = (frame.channels, frame.width(), Reach::around(&frame.inputs.extent, 0.0));
        let (mean, scale) = (frame.inputs.extent.mean[0], 1.0 / frame.inputs.scale(0));
        // A ring of standardised rows, where the row of time `t` is at `t % reach`.
        let mut ring = vec![0.0; reach * width];
        let record = |ring: &mut [f64], time: usize, values: &[f64]| {
            let (ours, driven) = ring[time % reach * width..][..width].split_at_mut(sites);
            ours.iter_mut().zip(values).for_each(|(slot, value)| *slot = (value - mean) * scale);
            for (c, slot) in driven.iter_mut().enumerate() {
                *slot =
                    (drivers[(time, c)] - frame.inputs.extent.mean[sites + c]) * (1.0 / frame.inputs.scale(sites + c));
            }
        };
        let rows: Vec<&[f64]> = window.to_slice().unwrap_or_default().chunks_exact(sites).collect();
        (0..reach - 1).for_each(|time| record(&mut ring, time, rows[time]));
        let mut stencils = (0..sites.div_ceil(SHARE)).map(|_| Stencil::new(self, local)).collect::<Result<Vec<_>>>()?;
        let (mut last, mut rest) = (rows[reach - 1], out);
        for time in reach - 1.. {
            let Some(next) = rest.split_off_mut(..sites) else { break };
            record(&mut ring, time, last);
            let taps = self.form.layer.lags().iter().map(|lag| &ring[(time - lag) % reach * width..][..width]);
            let shares = stencils.iter_mut().zip(next.chunks_mut(SHARE)).enumerate().collect();
            let within = work::map(shares, 8 * sites * polynomial.cost(), |(share, (stencil, next))| {
                stencil.apply(polynomial, taps.clone(), share * SHARE, next);
                next.iter_mut().zip(&last[share * SHARE..]).for_each(|(next, last)| *next += last);
                for (next, &[low, high]) in next.iter_mut().zip(fence.map_or(&[][..], |fence| &fence[share * SHARE..]))
                {
                    *next = if *next < low {
                        low
                    } else if *next > high {
                        high
                    } else {
                        *next
                    };
                }
                Ok(next.iter().fold(true, |within, next| within & is_within(*next, bounds.centre[0], bounds.radius[0])))
            })?;
            if within.contains(&false) {
                next.fill(f64::NAN);
                break;
            }
            last = next;
            if time % 16 == 0 {
                work::check()?;
            }
        }
        rest.fill(f64::NAN);
        Ok(())
    }
}
