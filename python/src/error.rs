//! Errors on their way between Python and the engine.

use std::cell::Cell;

use keyweld::ErrorKind;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyType;

pyo3::create_exception!(
    keyweld,
    Error,
    PyException,
    "A join was refused or failed. `kind` is \"invalid\", \"state\", \"input\", \"data\", \"memory\", \
     \"spill\", \"cancelled\" or \"internal\"."
);

thread_local! {
    /// The Python exception behind the engine error that this thread is returning. Inputs are read on the
    /// thread that gets the join's error, so the two meet again in `to_python`.
    static CAUSE: Cell<Option<PyErr>> = const { Cell::new(None) };
}

pub fn class(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    let class = py.get_type::<Error>();
    class.setattr("kind", "invalid")?;
    Ok(class)
}

/// Ends a join because Python code raised `exception` in `what`.
pub fn from_python(py: Python<'_>, what: &str, exception: PyErr) -> keyweld::Error {
    let error = if exception.is_instance_of::<PyException>(py) {
        keyweld::Error::new(ErrorKind::Input, format!("{what} failed: {exception}"))
    } else {
        keyweld::Error::new(ErrorKind::Cancelled, "the join was interrupted")
    };
    CAUSE.set(Some(exception));
    error
}

pub fn take_cause() -> Option<PyErr> {
    CAUSE.take()
}

/// A `keyweld.Error`, or the `KeyboardInterrupt` or `SystemExit` that ended the join.
pub fn to_python(error: keyweld::Error) -> PyErr {
    Python::attach(|py| match take_cause() {
        Some(interrupt) if !interrupt.is_instance_of::<PyException>(py) => interrupt,
        cause => {
            let raised = Error::new_err(error.to_string());
            if cause.is_some() {
                raised.set_cause(py, cause);
            }
            let kind = format!("{:?}", error.kind()).to_lowercase();
            raised.value(py).setattr("kind", kind).err().unwrap_or(raised)
        }
    })
}
