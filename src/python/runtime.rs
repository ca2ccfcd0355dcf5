//! How a call runs under Python: without the GIL, on a pool that survives `fork`, open to Ctrl-C, and with a bar.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use numpy::IntoPyArray;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result, require};
use crate::work::{Progress, Watcher, watch};

pyo3::import_exception!(ngrc.errors, DeviceError);
pyo3::import_exception!(ngrc.errors, DivergenceError);
pyo3::import_exception!(ngrc.errors, NotFittedError);

const MAX_THREADS: usize = 1024;

const BAR_AFTER: Duration = Duration::from_secs(2);

struct Pool {
    /// Zero follows `RAYON_NUM_THREADS`, or else the CPUs.
    threads: usize,
    /// With the process that started it.
    started: Option<(u32, Arc<ThreadPool>)>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { threads: 0, started: None });

/// The GIL is held with the lock, so a `fork` cannot copy it locked.
fn pool(_: Python<'_>, threads: Option<usize>) -> Result<Arc<ThreadPool>> {
    let (mut pool, process) = (POOL.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    // A forked child has the pool but none of its threads, so it must neither use nor drop it.
    std::mem::forget(pool.started.take_if(|(owner, _)| *owner != process));
    if let (Some((_, started)), None) = (&pool.started, threads) {
        return Ok(started.clone());
    }
    let threads = threads.unwrap_or(pool.threads);
    let started = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("ngrc-{index}")).build();
    let started = Arc::new(started.map_err(std::io::Error::other)?);
    *pool = Pool { threads, started: Some((process, started.clone())) };
    Ok(started)
}

#[pyfunction]
pub fn set_num_threads(py: Python<'_>, n: usize) -> PyResult<()> {
    let set = || {
        require!((1..=MAX_THREADS).contains(&n), "n must be from 1 to {MAX_THREADS} threads, got {n}");
        pool(py, Some(n)).map(drop)
    };
    Ok(set()?)
}

#[pyfunction]
pub fn get_num_threads(py: Python<'_>) -> PyResult<usize> {
    Ok(pool(py, None)?.current_num_threads())
}

/// Each adapter's name, back end, whether it has float64, and whether it is software.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<(String, String, bool, bool)>> {
    let adapters = detached(py, crate::devices)?;
    Ok(adapters.into_iter().map(|found| (found.name, found.backend, found.float64, found.software)).collect())
}

/// What polling leaves for the end of the call.
#[derive(Default)]
struct Polled {
    first: Option<Instant>,
    bar: Option<Py<PyAny>>,
    raised: Option<PyErr>,
}

impl Polled {
    fn poll(&mut self, py: Python<'_>, Progress { stage, done, total }: Progress) -> PyResult<()> {
        py.check_signals()?;
        if self.bar.is_none() && self.first.get_or_insert_with(Instant::now).elapsed() >= BAR_AFTER {
            self.bar = Some(py.import("ngrc._progress")?.call_method0("Bar")?.unbind());
        }
        self.bar.iter().try_for_each(|bar| bar.call_method1(py, "show", (stage, done, total)).map(drop))
    }
}

struct Interpreter {
    pool: Option<Arc<ThreadPool>>,
    polled: Rc<RefCell<Polled>>,
}

impl Watcher for Interpreter {
    fn keep_going(&mut self, progress: Progress) -> bool {
        let mut polled = self.polled.borrow_mut();
        polled.raised = Python::try_attach(|py| polled.poll(py, progress).err()).flatten();
        polled.raised.is_none()
    }

    fn pool(&mut self) -> Result<Option<Arc<ThreadPool>>> {
        if self.pool.is_none() {
            self.pool = Some(Python::try_attach(|py| pool(py, None)).ok_or(Error::Interrupted)??);
        }
        Ok(self.pool.clone())
    }
}

/// Runs `job` without the GIL. An exception from a signal handler stops it, and is raised here.
pub fn detached<T: Send>(py: Python<'_>, job: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let (result, Polled { bar, raised, .. }) = py.detach(|| {
        let polled = Rc::<RefCell<Polled>>::default();
        (watch(Interpreter { pool: None, polled: polled.clone() }, job), polled.take())
    });
    let closed = bar.map(|bar| bar.call_method0(py, "close")).transpose();
    raised.or(closed.err()).map_or_else(|| Ok(result?), Err)
}

/// An error that also names the file.
pub fn about_file(error: Error, path: &Path) -> PyErr {
    match error {
        Error::Io(error) => {
            let reason = error.to_string();
            PyOSError::new_err((
                error.raw_os_error(),
                reason.split(" (os error").next().map(String::from),
                path.as_os_str().to_owned(),
            ))
        }
        Error::File(reason) => PyValueError::new_err(format!("{}: {reason}", path.display())),
        error => error.into(),
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) | Error::File(_) => PyValueError::new_err(message),
            Error::NotFitted(_) => NotFittedError::new_err(message),
            Error::Device(_) => DeviceError::new_err(message),
            Error::Memory { .. } => PyMemoryError::new_err(message),
            Error::Interrupted => PyKeyboardInterrupt::new_err(message),
            Error::Io(error) => error.into(),
            Error::Diverged { series, step, partial, .. } => Python::attach(|py| {
                DivergenceError::new_err((message, series, step, partial.into_pyarray(py).unbind()))
            }),
        }
    }
}
