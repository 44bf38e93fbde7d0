//! The native half of the Python package. It moves streams and options across, and holds no join logic.
#![warn(clippy::undocumented_unsafe_blocks)]

mod error;
mod exit;
mod hierarchy;
mod input;
mod interpreter;
mod joins;
mod options;
mod origin;
mod output;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    interpreter::record_main_thread(py)?;
    // The thread that forks is the child's main thread.
    let hooks = [("after_in_child", wrap_pyfunction!(interpreter::record_main_thread, module)?)];
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(exit::wait_for_readers, module)?,))?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", error::class(py)?)?;
    module.add_class::<output::PyBatch>()?;
    module.add_class::<output::PyJoined>()?;
    module.add_class::<joins::PyTable>()?;
    module.add_class::<joins::PyTableCache>()?;
    module.add_function(wrap_pyfunction!(hierarchy::hierarchy, module)?)?;
    module.add_function(wrap_pyfunction!(joins::join, module)?)?;
    module.add_function(wrap_pyfunction!(joins::build, module)?)
}
