//! The calls that start a join or build a table. `_joins.py` documents them.

use keyweld::ffi::Checks;
use keyweld::{BuiltTable, Result, Side};
use pyo3::prelude::*;

use crate::error::{from_python, to_python};
use crate::input::Source;
use crate::output::{Joined, stats_dict};
use crate::{exit, interpreter, options};

/// Runs `work`, and raises its error.
pub fn raising<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    work().inspect(|_| interpreter::pass_on_interrupt()).map_err(to_python)
}

#[pyfunction]
pub fn join(options: &str, left: &Bound<'_, PyAny>, right: &Bound<'_, PyAny>) -> PyResult<Joined> {
    raising(|| {
        let (mut options, checks) = options::parse(options)?;
        let (left, right) = (Source::new(left, "left", checks)?, Source::new(right, "right", checks)?);
        if left.is_exclusive() && right.is_exclusive() {
            // With a side given, it is read to its end before the other is opened.
            options.build.get_or_insert(Side::Right);
        }
        if left.is_result() || right.is_result() {
            // A refused call must not use up an earlier result.
            keyweld::join(left.stand_in(), right.stand_in(), &options)?;
        }
        let exclusive = left.is_exclusive() || right.is_exclusive();
        Ok(Joined::new(keyweld::join(left.into_input()?, right.into_input()?, &options)?, exclusive))
    })
}

#[pyfunction]
pub fn build(py: Python<'_>, options: &str, right: &Bound<'_, PyAny>) -> PyResult<Table> {
    raising(|| {
        let (options, checks) = options::parse(options)?;
        let right = Source::new(right, "right", checks)?;
        py.detach(|| {
            if right.is_result() {
                keyweld::build(right.stand_in(), &options)?;
            }
            exit::reading(|| keyweld::build(right.into_input()?, &options)).map(Table)
        })
    })
}

#[pyclass(frozen, module = "keyweld._native")]
pub struct Table(BuiltTable);

#[pymethods]
impl Table {
    fn probe(&self, options: &str, left: &Bound<'_, PyAny>) -> PyResult<Joined> {
        raising(|| {
            let (options, checks) = options::parse(options)?;
            let left = Source::new(left, "left", checks)?;
            if left.is_result() {
                self.0.probe(left.stand_in(), &options)?;
            }
            let exclusive = left.is_exclusive();
            Ok(Joined::new(self.0.probe(left.into_input()?, &options)?, exclusive))
        })
    }

    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        stats_dict(py, || self.0.stats())
    }
}

#[pyclass(frozen, module = "keyweld._native")]
pub struct TableCache {
    cache: keyweld::TableCache,
    checks: Checks,
}

#[pymethods]
impl TableCache {
    #[new]
    fn new(options: &str) -> PyResult<Self> {
        let (options, checks) = options::parse(options).map_err(to_python)?;
        Ok(Self { cache: keyweld::TableCache::new(options), checks })
    }

    fn get(&self, py: Python<'_>, values: Vec<(String, String)>, right: Py<PyAny>) -> PyResult<Table> {
        let open = |py: Python<'_>| {
            let given =
                exit::call(right.bind(py)).map_err(|cause| from_python(py, "the right input", cause))?;
            Source::new(&given, "right", self.checks)?.into_input()
        };
        raising(|| {
            py.detach(|| exit::reading(|| self.cache.get(&values, || interpreter::attached(open)))).map(Table)
        })
    }
}
