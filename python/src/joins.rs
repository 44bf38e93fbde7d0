//! The calls that start a join or build a table. `_joins.py` documents them.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use keyweld::ffi::Checks;
use keyweld::{BuiltTable, Error, ErrorKind, Input, JoinKind, Options, Result, Side, TableCache};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::{from_python, to_python};
use crate::input::{PendingInput, enum_values};
use crate::origin::{Call, Planner, without_files};
use crate::output::{PyJoined, stats_json};
use crate::{exit, interpreter, options};

/// Runs `work`, and raises its error.
pub fn raising<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    work().inspect(|_| interpreter::raise_interrupt_later()).map_err(to_python)
}

#[pyfunction]
pub fn join(options: &str, left: &Bound<'_, PyAny>, right: &Bound<'_, PyAny>) -> PyResult<PyJoined> {
    raising(|| {
        let (mut options, checks) = options::parse(options)?;
        let (left, right) =
            (PendingInput::new(left, "left", checks)?, PendingInput::new(right, "right", checks)?);
        if left.is_exclusive() && right.is_exclusive() {
            // With a side given, it is read to its end before the other is opened.
            options.build.get_or_insert(Side::Right);
        }
        if options.how == JoinKind::Full {
            check_enum_keys(&left.schema(), &right.schema(), &options.on)?;
        }
        let planner = |inputs, options: &Options| {
            let [left, right] = pair(inputs);
            keyweld::join(left, right, options)
        };
        start(Box::new(planner), options, vec![left, right])
    })
}

/// A full join's key has values of both sides under the left's Enum, where Polars would lose the right's.
fn check_enum_keys<'a>(
    left: &Schema,
    right: &Schema,
    keys: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let loses_values = |key: &&String| match (left.fields().find(key), right.fields().find(key)) {
        (Some((_, left)), Some((_, right))) => {
            left.data_type() == right.data_type()
                && enum_values(left).is_some_and(|values| Some(values) != enum_values(right))
        }
        _ => false,
    };
    let Some(key) = keys.into_iter().find(loses_values) else { return Ok(()) };
    let advice = "use left_on and right_on, which keep both columns";
    Err(Error::new(ErrorKind::Invalid, format!("the key {key:?} is a different Enum on each side; {advice}")))
}

/// The lazy result of `planner` on `sources`.
pub fn start(planner: Planner, options: Options, sources: Vec<PendingInput>) -> Result<PyJoined> {
    if sources.iter().any(PendingInput::is_result) {
        // A refused call must not use up an earlier result.
        planner(sources.iter().map(PendingInput::without_rows).collect::<Result<_>>()?, &options)?;
    }
    let schemas = sources.iter().map(PendingInput::schema).collect();
    let exclusive = sources.iter().any(PendingInput::is_exclusive);
    let joined =
        planner(sources.into_iter().map(PendingInput::into_input).collect::<Result<_>>()?, &options)?;
    Ok(PyJoined::new(joined, exclusive, Call { planner, options, schemas }))
}

fn pair(inputs: Vec<Input>) -> [Input; 2] {
    inputs.try_into().ok().expect("a join has two inputs")
}

#[pyfunction]
pub fn build(py: Python<'_>, options: &str, right: &Bound<'_, PyAny>) -> PyResult<PyTable> {
    raising(|| {
        let (options, checks) = options::parse(options)?;
        let right = PendingInput::new(right, "right", checks)?;
        let schema = right.schema();
        let table = py.detach(|| {
            if right.is_result() {
                // A refused call must not use up an earlier result.
                keyweld::build(right.without_rows()?, &options)?;
            }
            exit::reading(|| keyweld::build(right.into_input()?, &options))
        })?;
        Ok(PyTable { table, schema, options: Arc::new(without_files(&options)) })
    })
}

#[pyclass(frozen, name = "Table", module = "keyweld._native")]
pub struct PyTable {
    table: BuiltTable,
    /// Its input's schema and its options, with which a probe can be planned again.
    schema: SchemaRef,
    options: Arc<Options>,
}

#[pymethods]
impl PyTable {
    fn probe(&self, options: &str, left: &Bound<'_, PyAny>) -> PyResult<PyJoined> {
        raising(|| {
            let (options, checks) = options::parse(options)?;
            let left = PendingInput::new(left, "left", checks)?;
            // A probe that names no left keys shares the table's.
            if options.how == JoinKind::Full && options.left_on.is_empty() {
                let keys = [&options.on, &self.options.on, &self.options.right_on].into_iter().flatten();
                check_enum_keys(&left.schema(), &self.schema, keys)?;
            }
            if left.is_result() {
                // A refused call must not use up an earlier result.
                self.table.probe(left.without_rows()?, &options)?;
            }
            let (schemas, exclusive) = (vec![left.schema(), self.schema.clone()], left.is_exclusive());
            let joined = self.table.probe(left.into_input()?, &options)?;
            let built_with = self.options.clone();
            let planner = move |inputs, options: &Options| {
                let [left, right] = pair(inputs);
                keyweld::build(right, &built_with)?.probe(left, options)
            };
            Ok(PyJoined::new(joined, exclusive, Call { planner: Box::new(planner), options, schemas }))
        })
    }

    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        stats_json(&py.detach(|| self.table.stats()))
    }
}

#[pyclass(frozen, name = "TableCache", module = "keyweld._native")]
pub struct PyTableCache {
    cache: TableCache,
    options: Arc<Options>,
    checks: Checks,
    /// The schema of the cached table's input.
    schema: Mutex<Option<SchemaRef>>,
}

#[pymethods]
impl PyTableCache {
    #[new]
    fn new(options: &str) -> PyResult<Self> {
        let (options, checks) = options::parse(options).map_err(to_python)?;
        let kept = Arc::new(without_files(&options));
        Ok(Self { cache: TableCache::new(options), options: kept, checks, schema: Mutex::default() })
    }

    fn get(&self, py: Python<'_>, values: Vec<(String, String)>, right: Py<PyAny>) -> PyResult<PyTable> {
        let open = |py: Python<'_>| {
            let given =
                exit::call(right.bind(py)).map_err(|cause| from_python(py, "the right input", cause))?;
            PendingInput::new(&given, "right", self.checks)?.into_input()
        };
        let get = || {
            let mut schema = self.schema.lock();
            let table = self.cache.get(&values, || {
                interpreter::attached(open).inspect(|input| *schema = Some(input.schema().clone()))
            })?;
            let schema = schema.clone().expect("a table has been built");
            Ok(PyTable { table, schema, options: self.options.clone() })
        };
        raising(|| py.detach(|| exit::reading(get)))
    }
}
