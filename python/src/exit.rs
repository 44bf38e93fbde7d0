//! Lets Python exit while a daemon thread is reading a join.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::interpreter::on_main_thread;

/// How long the exit waits for reading threads to pause.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

static EXITING: AtomicBool = AtomicBool::new(false);
/// The threads that are inside `reading` and not paused, and so may be running an input's code.
static READERS: AtomicIsize = AtomicIsize::new(0);

/// pyarrow aborts if Python ends a thread that is inside one of its readers. So this exit handler
/// waits until every join is between two reads.
#[pyfunction]
pub fn wait_for_readers(py: Python<'_>) {
    EXITING.store(true, SeqCst);
    py.detach(|| wait(EXIT_TIMEOUT, || READERS.load(SeqCst) <= 0));
}

/// Runs `work`, which reads inputs and calls `pause_if_exiting` between its reads. It must not hold the GIL.
pub fn reading<T>(work: impl FnOnce() -> T) -> T {
    READERS.fetch_add(1, SeqCst);
    pause_if_exiting();
    let result = work();
    READERS.fetch_sub(1, SeqCst);
    result
}

/// Pauses a thread other than the main one while Python exits. If the interpreter is still alive after
/// a while, the thread resumes, as a later exit handler may be waiting for it. Otherwise it never does.
pub fn pause_if_exiting() {
    if EXITING.load(SeqCst) && !on_main_thread() {
        READERS.fetch_sub(1, SeqCst);
        wait(2 * EXIT_TIMEOUT, || !EXITING.load(SeqCst));
        // SAFETY: `Py_IsInitialized` only reads a flag, and needs neither the GIL nor a live interpreter.
        while unsafe { ffi::Py_IsInitialized() } == 0 {
            std::thread::park();
        }
        EXITING.store(false, SeqCst);
        READERS.fetch_add(1, SeqCst);
    }
}

fn wait(timeout: Duration, until: impl Fn() -> bool) {
    let start = Instant::now();
    while !until() && start.elapsed() < timeout {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `work`, which calls Python code.
///
/// Before 3.14, an exiting Python ends daemon threads by unwinding them, and unwinding through Rust
/// aborts the process. Such a thread sleeps here instead, as it does in later versions.
pub fn park_on_exit<T>(work: impl FnOnce() -> T) -> T {
    struct ParkOnUnwind;
    impl Drop for ParkOnUnwind {
        fn drop(&mut self) {
            while !std::thread::panicking() {
                std::thread::park();
            }
        }
    }
    let guard = ParkOnUnwind;
    let result = work();
    std::mem::forget(guard);
    result
}

/// Calls a user's `function`, which may be running when Python exits.
pub fn call<'py>(function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    type Plain = unsafe extern "C" fn(*mut ffi::PyObject) -> *mut ffi::PyObject;
    type MayUnwind = unsafe extern "C-unwind" fn(*mut ffi::PyObject) -> *mut ffi::PyObject;
    // SAFETY: the two ABIs differ only in allowing an unwind, which CPython's C code does allow;
    // `black_box` keeps the compiler from using PyO3's declaration that it does not. `function` is
    // bound, so the GIL is held. The call returns a new reference, or NULL with an exception set.
    unsafe {
        let call = std::hint::black_box(std::mem::transmute::<Plain, MayUnwind>(ffi::PyObject_CallNoArgs));
        Bound::from_owned_ptr_or_err(function.py(), park_on_exit(|| call(function.as_ptr())))
    }
}
