//! A small fitted estimator of each kind, with its data.

use std::ops::Range;

use ndarray::{Array2, s};
use ngrc::{Data, Forecaster, Ngrc};

const ROWS: usize = 600;

pub struct Kind {
    series: Array2<f64>,
    pub drivers: Option<Array2<f64>>,
    y: Option<Array2<f64>>,
}

impl Kind {
    /// The first rows of the series and the drivers.
    pub fn inputs(&self, rows: usize) -> Data<'_> {
        let series = Data::new(self.series.slice(s![..rows, ..]));
        self.drivers.iter().fold(series, |data, drivers| data.drivers(drivers.slice(s![..rows, ..])))
    }

    /// The same with `y`.
    pub fn data(&self, rows: usize) -> Data<'_> {
        self.y.iter().fold(self.inputs(rows), |data, y| data.y(y.slice(s![..rows, ..])))
    }

    /// The arguments of a stream's steps over `rows`. Some measurements are missing.
    pub fn steps(&self, rows: Range<usize>) -> Vec<[Vec<f64>; 3]> {
        let drivers = |row| self.drivers.iter().flat_map(|drivers| drivers.row(row)).copied().collect::<Vec<_>>();
        let step = |row| {
            let measured = self.series.row(row).mapv(|value| if row % 31 == 0 { f64::NAN } else { value });
            [measured.to_vec(), drivers(row), if self.y.is_none() { drivers(row + 1) } else { Vec::new() }]
        };
        rows.map(step).collect()
    }
}

pub fn every_kind() -> ngrc::Result<Vec<(Kind, Forecaster)>> {
    let mut random = fastrand::Rng::with_seed(0);
    let noise = Array2::from_shape_fn((ROWS, 1), |_| random.f64() + random.f64() - 1.0);
    let logistic = std::iter::successors(Some(0.3), |x| Some(3.9 * x * (1.0 - x)));
    let map = ndarray::Array1::from_iter(logistic.take(ROWS)).insert_axis(ndarray::Axis(1));
    let skewed = Array2::from_shape_fn((ROWS, 1), |at| (2.0 * (0.9 * at.0 as f64).sin() + 0.01 * noise[at]).exp());
    let linear = Ngrc::new().k([2]).s([1]).p([1]);
    let (plain, search) = (Ngrc::new().k([2]).s([2]).p([2]).alpha([1e-6]), Ngrc::new().k([1]).p([1, 2]));
    let (local, sites) = (plain.clone().neighbors(1, true), Array2::from_shape_fn((ROWS, 4), |_| random.f64()));
    // Each kind's summary shows that the search did choose it.
    let kinds = [
        (&plain, map.clone(), None, None, "all given"),
        (&plain, map.clone(), Some(noise.clone()), None, "1 driver"),
        (&plain, map.clone(), Some(noise.clone()), Some(&map * &noise), "1 driver"),
        (&local, sites, Some(noise.clone()), None, "4 channels"),
        (&search, map.clone(), None, None, "fence       on"),
        (&search, &map + &noise * 0.03, None, None, "filter      on"),
        (&linear, skewed, None, None, "((x0[t]"),
    ];
    let fit = |(settings, series, drivers, y, sign): (&Ngrc, _, _, _, &str)| {
        let kind = Kind { series, drivers, y };
        let model = settings.fit(kind.data(ROWS))?;
        assert!(model.to_string().contains(sign), "no {sign:?} in {model}");
        Ok((kind, model))
    };
    kinds.into_iter().map(fit).collect()
}
