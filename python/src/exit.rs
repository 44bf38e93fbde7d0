//! Lets Python exit while a daemon thread is reading a join.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::interpreter::on_main_thread;

/// How long the exit waits for readers. A reader waits twice as long for the exit.
const PATIENCE: Duration = Duration::from_secs(1);

static EXITING: AtomicBool = AtomicBool::new(false);
/// Calls that may enter an input's code, and do not stand aside.
static READERS: AtomicIsize = AtomicIsize::new(0);

/// pyarrow aborts if Python ends a thread that is inside one of its readers. So this exit handler
/// waits until every join is between two reads.
#[pyfunction]
pub fn hold_readers(py: Python<'_>) {
    EXITING.store(true, SeqCst);
    py.detach(|| wait(PATIENCE, || READERS.load(SeqCst) <= 0));
}

/// Runs `work`, which reads inputs and calls `stand_aside` between its reads. It must not hold the GIL.
pub fn reading<T>(work: impl FnOnce() -> T) -> T {
    READERS.fetch_add(1, SeqCst);
    stand_aside();
    let result = work();
    READERS.fetch_sub(1, SeqCst);
    result
}

/// Stops a thread for good if Python exits. It goes on if the exit takes long, as a later exit handler
/// may be waiting for it.
pub fn stand_aside() {
    if EXITING.load(SeqCst) && !on_main_thread() {
        READERS.fetch_sub(1, SeqCst);
        wait(2 * PATIENCE, || !EXITING.load(SeqCst));
        // SAFETY: any thread may call it at any time.
        while unsafe { ffi::Py_IsInitialized() } == 0 {
            std::thread::park();
        }
        EXITING.store(false, SeqCst);
        READERS.fetch_add(1, SeqCst);
    }
}

fn wait(longest: Duration, until: impl Fn() -> bool) {
    let start = Instant::now();
    while !until() && start.elapsed() < longest {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `work`, which calls Python code.
///
/// Before 3.14, an exiting Python ends daemon threads by unwinding them, and unwinding through Rust
/// aborts the process. Such a thread sleeps here instead, as it does in later versions.
pub fn until_exit<T>(work: impl FnOnce() -> T) -> T {
    struct Sleeper;
    impl Drop for Sleeper {
        fn drop(&mut self) {
            while !std::thread::panicking() {
                std::thread::park();
            }
        }
    }
    let sleeper = Sleeper;
    let result = work();
    std::mem::forget(sleeper);
    result
}

/// Calls a user's `function`, which may be running when Python exits.
pub fn call<'py>(function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    type Plain = unsafe extern "C" fn(*mut ffi::PyObject) -> *mut ffi::PyObject;
    type MayUnwind = unsafe extern "C-unwind" fn(*mut ffi::PyObject) -> *mut ffi::PyObject;
    // SAFETY: the two ABIs differ only in allowing an unwind; `black_box` hides PyO3's promise that
    // there is none. The GIL is held, and the call returns a new reference or sets an exception.
    unsafe {
        let call = std::hint::black_box(std::mem::transmute::<Plain, MayUnwind>(ffi::PyObject_CallNoArgs));
        Bound::from_owned_ptr_or_err(function.py(), until_exit(|| call(function.as_ptr())))
    }
}
