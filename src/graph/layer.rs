//! The kinds of layer, and the widths that each takes and gives.

use serde::{Deserialize, Serialize};

use super::{EchoReservoir, Readout, Standardize};
use crate::error::{Error, Result, counted, require};
use crate::features::NgReservoir;

/// Wider than any array that fits in memory, and narrow enough that widths add without overflow.
const MAX_WIDTH: usize = u32::MAX as usize;

/// A node of a [`Graph`](crate::Graph). Reservoirs, readouts and [`Standardize`] convert into it.
///
/// ```
/// use ngrc::{Graph, Layer};
///
/// let mut graph = Graph::new();
/// let x = graph.input(2)?;
/// let angle = graph.add(Layer::Select(vec![0]), &[x])?;
/// let sine = graph.add(Layer::Sin, &[angle])?;
/// let all = graph.add(Layer::Concatenate, &[x, sine])?;
/// assert_eq!(graph.build(&[all])?.output_widths(), [3]);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Layer {
    /// A series of this many channels, which the caller supplies.
    Input(usize),
    /// Delay taps and their monomials.
    Ng(NgReservoir),
    /// An echo-state reservoir. It takes the feedback, and then the drivers if it has any.
    Echo(EchoReservoir),
    /// A linear map, fitted by ridge regression.
    Readout(Readout),
    /// Centres and scales each column.
    Standardize(Standardize),
    /// Its inputs' columns, side by side.
    Concatenate,
    /// The sum of its inputs, which have one width.
    Add,
    /// Its first input less its second.
    Subtract,
    /// The given columns, in the given order.
    Select(Vec<usize>),
    /// Each value to this power.
    Power(f64),
    /// The sine of each value.
    Sin,
    /// The cosine of each value.
    Cos,
    /// Each column held between its own low and high bound. NaN stays NaN.
    Clamp(Vec<[f64; 2]>),
}

/// A layer in its place in a graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    pub layer: Layer,
    /// Earlier nodes.
    pub from: Vec<usize>,
    #[serde(skip)]
    pub width: usize,
    /// The longest chain of delays that leads here.
    #[serde(skip)]
    pub memory: usize,
}

macro_rules! into_layer {
    ($($variant:ident($type:ty)),+) => {$(
        impl From<$type> for Layer {
            fn from(layer: $type) -> Self {
                Self::$variant(layer)
            }
        }
    )+};
}
into_layer!(Ng(NgReservoir), Echo(EchoReservoir), Readout(Readout), Standardize(Standardize));

impl Layer {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Input(_) => "Input",
            Self::Ng(_) => "NGReservoir",
            Self::Echo(_) => "ESNLayer",
            Self::Readout(_) => "Readout",
            Self::Standardize(_) => "Standardize",
            Self::Concatenate => "Concatenate",
            Self::Add => "Add",
            Self::Subtract => "Subtract",
            Self::Select(_) => "Select",
            Self::Power(_) => "Power",
            Self::Sin => "Sin",
            Self::Cos => "Cos",
            Self::Clamp(_) => "Clamp",
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Input(channels) => require!(*channels >= 1, "channels must be at least 1, got 0"),
            Self::Echo(reservoir) => reservoir.check()?,
            Self::Readout(readout) => readout.check()?,
            Self::Standardize(layer) => layer.check()?,
            Self::Select(columns) => require!(!columns.is_empty(), "columns is empty; select at least one"),
            Self::Power(exponent) => require!(exponent.is_finite(), "exponent must be finite, got {exponent}"),
            Self::Clamp(bounds) => require!(
                !bounds.is_empty()
                    && bounds.iter().all(|[low, high]| low <= high && low.is_finite() && high.is_finite()),
                "each bound must be a finite low and high, got {bounds:?}"
            ),
            Self::Ng(_) | Self::Concatenate | Self::Add | Self::Subtract | Self::Sin | Self::Cos => {}
        }
        Ok(())
    }

    /// The widths of its inputs, where its settings fix them.
    pub(crate) fn takes(&self) -> Option<Vec<usize>> {
        match self {
            Self::Input(_) => Some(Vec::new()),
            Self::Ng(layer) => Some(vec![layer.input_dim()]),
            Self::Echo(layer) => Some(
                [layer.settings.feedback_size, layer.settings.input_size]
                    .into_iter()
                    .filter(|&width| width > 0)
                    .collect(),
            ),
            Self::Readout(layer) => Some(vec![layer.in_features]),
            Self::Standardize(layer) => Some(vec![layer.num_features]),
            Self::Clamp(bounds) => Some(vec![bounds.len()]),
            _ => None,
        }
    }

    /// The width that it gives for inputs of these widths.
    pub(crate) fn width(&self, inputs: &[usize]) -> Result<usize> {
        let kind = self.kind();
        if let Some(expected) = self.takes() {
            require!(
                inputs.len() == expected.len(),
                "{kind} takes {}, but was given {}",
                counted(expected.len(), "input"),
                inputs.len()
            );
            for (found, expected) in inputs.iter().zip(expected) {
                require!(
                    *found == expected,
                    "{kind} was built for {}, but its input has {found}; build it for {found}",
                    counted(expected, "column")
                );
            }
        }
        let width = match (self, inputs) {
            (Self::Input(channels), _) => *channels,
            (Self::Ng(layer), _) => layer.feature_dim(),
            (Self::Echo(layer), _) => layer.units(),
            (Self::Readout(layer), _) => layer.out_features,
            (Self::Concatenate, [_, ..]) => inputs.iter().sum(),
            (Self::Add, [width, ..]) => {
                require!(inputs.iter().all(|other| other == width), "Add needs inputs of one width, got {inputs:?}");
                *width
            }
            (Self::Subtract, _) => {
                require!(
                    inputs.len() == 2 && inputs[0] == inputs[1],
                    "Subtract needs two inputs of one width, got {inputs:?}"
                );
                inputs[0]
            }
            (Self::Select(columns), [width]) => {
                require!(
                    columns.iter().all(|column| column < width),
                    "Select asks for columns {columns:?}, but its input has only {width}"
                );
                columns.len()
            }
            (_, [width]) => *width,
            (_, []) => return Err(Error::Invalid(format!("{kind} was given no input"))),
            _ => return Err(Error::Invalid(format!("{kind} takes 1 input, but was given {}", inputs.len()))),
        };
        require!(width <= MAX_WIDTH, "{kind} would give {width} columns, past the limit of {MAX_WIDTH}");
        Ok(width)
    }

    /// The rows and columns that it remembers of each series.
    pub(crate) fn state_shape(&self) -> (usize, usize) {
        match self {
            Self::Ng(layer) => (layer.warmup_length(), layer.input_dim()),
            Self::Echo(layer) => (1, layer.units()),
            _ => (0, 0),
        }
    }
}
