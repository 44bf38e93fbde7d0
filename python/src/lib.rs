//! The native half of the Python package. It moves streams and options across, and holds no join logic.
#![warn(clippy::undocumented_unsafe_blocks)]

mod error;
mod exit;
mod hierarchy;
mod input;
mod interpreter;
mod joins;
mod options;
mod output;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    interpreter::note_main_thread(module.py())?;
    module
        .py()
        .import("atexit")?
        .call_method1("register", (wrap_pyfunction!(exit::hold_readers, module)?,))?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", error::class(module.py())?)?;
    module.add_class::<output::Batch>()?;
    module.add_class::<output::Joined>()?;
    module.add_class::<joins::Table>()?;
    module.add_class::<joins::TableCache>()?;
    module.add_function(wrap_pyfunction!(hierarchy::hierarchy, module)?)?;
    module.add_function(wrap_pyfunction!(joins::join, module)?)?;
    module.add_function(wrap_pyfunction!(joins::build, module)?)
}
