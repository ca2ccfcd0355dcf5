//! The one error type.

use ndarray::Array3;

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. No failure changes a model or a state.
///
/// ```
/// let error = ngrc::NgReservoir::builder(3).k(0).build().unwrap_err();
/// assert!(matches!(error, ngrc::Error::Invalid(_)));
/// assert_eq!(error.to_string(), "k must be at least 1, got 0");
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A parameter or an array cannot be used. The text names it, and gives the remedy.
    #[error("{0}")]
    Invalid(String),
    /// The named layer has no weights or statistics yet.
    #[error("{0} is not fitted; fit the model first")]
    NotFitted(String),
    /// A forecast left the range in which it could mean anything.
    #[error("the forecast of series {series} diverged at step {step}; {remedy}")]
    Diverged {
        /// The position in the batch of the series that diverged first.
        series: usize,
        /// Its first bad row.
        step: usize,
        /// Every series' rows before `step`, shaped `(batch, step, channels)`.
        partial: Box<Array3<f64>>,
        /// What usually cures it.
        remedy: &'static str,
    },
    /// The job would not fit in memory. Nothing large was allocated.
    #[error("{job} needs {} bytes ({} GB), more than this process can have", figure(bytes.round()), figure((bytes / 1e6).round() / 1e3))]
    Memory {
        /// What was asked for.
        job: String,
        /// What it would take.
        bytes: f64,
    },
    /// There is no usable GPU, it cannot run this model, or it failed. The text says which.
    #[error("{0}")]
    Device(String),
    /// A [`Watcher`](crate::Watcher) stopped the call.
    #[error("interrupted")]
    Interrupted,
    /// A model file is damaged, foreign or newer. The text says which.
    #[error("{0}")]
    File(String),
    /// The operating system refused a file or a thread.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error::Error::Invalid(format!($($message)+))),
        }
    };
}
pub(crate) use require;

/// A number in full, unless it is too long to read.
pub(crate) fn figure(value: f64) -> String {
    if value < 1e21 { value.to_string() } else { format!("{value:.1e}") }
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
