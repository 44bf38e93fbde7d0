//! The GIL and signals.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use keyweld::{ErrorKind, Result};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::{error, exit};

/// A check takes the GIL, which can mean a wait of 5 ms for a busy Python thread.
const SIGNAL_CHECK_PERIOD: Duration = Duration::from_millis(50);

static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);

#[pyfunction]
pub fn record_main_thread(py: Python<'_>) -> PyResult<()> {
    let ident = py.import("threading")?.call_method0("main_thread")?.getattr("ident")?.extract()?;
    MAIN_THREAD.store(ident, Relaxed);
    Ok(())
}

pub fn on_main_thread() -> bool {
    // SAFETY: `pthread_self` has no precondition.
    unsafe { libc::pthread_self() as usize == MAIN_THREAD.load(Relaxed) }
}

/// Runs `work` with the GIL, unless Python is exiting.
pub fn attached<T>(work: impl FnOnce(Python<'_>) -> Result<T>) -> Result<T> {
    Python::try_attach(work)
        .unwrap_or_else(|| Err(keyweld::Error::new(ErrorKind::Cancelled, "Python is exiting")))
}

/// Runs `work` without the GIL, for a consumer that may or may not hold it.
///
/// A thread that lacks the GIL must not ask for it: its holder may be waiting for that thread.
pub fn detached<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    type Check = unsafe extern "C" fn() -> c_int;
    // Every CPython exports this function, but the stable ABI does not list it.
    // SAFETY: the name ends in NUL. `dlsym` returns NULL, which is `None`, or CPython's
    // `int PyGILState_Check(void)`, which stays loaded as long as the process runs Python.
    static HOLDS_GIL: LazyLock<Option<Check>> = LazyLock::new(|| unsafe {
        std::mem::transmute::<*mut c_void, Option<Check>>(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"PyGILState_Check".as_ptr(),
        ))
    });
    // SAFETY: CPython documents that any thread may call `PyGILState_Check` at any time.
    if HOLDS_GIL.is_some_and(|holds_gil| unsafe { holds_gil() } == 1) {
        attached(|py| py.detach(work))
    } else {
        work()
    }
}

/// A hook for an input, which lets Ctrl-C and Python's exit stop the join.
pub fn signal_hook() -> impl FnMut() -> Result<()> + Send {
    let mut checked = Instant::now();
    move || {
        exit::pause_if_exiting();
        if checked.elapsed() < SIGNAL_CHECK_PERIOD || !on_main_thread() {
            return Ok(());
        }
        checked = Instant::now();
        attached(|py| py.check_signals().map_err(|raised| error::from_python(py, "a signal handler", raised)))
    }
}

/// A stream can only report a message, so an interrupt that ended it is raised as soon as Python runs again.
pub fn raise_interrupt_later() {
    extern "C" fn raise(exception: *mut c_void) -> c_int {
        // SAFETY: only `Py_AddPendingCall` below gets this function, with a pointer from `Box::into_raw`,
        // and Python makes each pending call at most once.
        let exception = unsafe { Box::from_raw(exception.cast::<PyErr>()) };
        Python::attach(|py| exception.restore(py));
        -1
    }
    let Some(cause) = error::take_cause().filter(|_| on_main_thread()) else { return };
    Python::try_attach(|py| {
        if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
            // SAFETY: the interpreter is alive, as `py` shows, and `raise` expects just this box. If
            // Python's queue is full, `raise` is never called and the box leaks.
            unsafe { ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(cause)).cast()) };
        }
    });
}
