//! A join's result, as Python objects. `_result.py` wraps and documents them.

use std::ffi::CStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{DataType, Schema, SchemaRef};
use keyweld::ffi::{export_batch, export_schema, export_stream};
use keyweld::{Control, Error, ErrorKind, Explainer, Input, Joined, Result, Stats};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::to_python;
use crate::origin::{Call, ColumnOrigins};
use crate::{exit, interpreter};

pub const STREAM: &CStr = c"arrow_array_stream";
/// Only the main thread gets Ctrl-C. A library that reads on another thread gets an empty batch after
/// this long without rows, which is its chance to stop.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// A join that any number of exports share, until the first of them to read takes it.
pub struct SharedJoin {
    joined: Mutex<Option<Joined>>,
    pub schema: SchemaRef,
    /// It has an input that cannot be open at the same time as another such input.
    pub exclusive: bool,
}

impl SharedJoin {
    pub fn take(&self) -> Result<Joined> {
        self.joined.lock().take().ok_or_else(already_read)
    }

    /// Its columns with no rows.
    pub fn without_rows(&self) -> Result<Input> {
        self.joined.lock().as_ref().map(Joined::without_rows).ok_or_else(already_read)
    }
}

fn already_read() -> Error {
    let advice = "join again, or keep its rows with to_arrow(), to_pandas() or to_polars()";
    Error::new(ErrorKind::State, format!("this result has already been read; {advice}"))
}

struct OutputCursor {
    shared: Arc<SharedJoin>,
    joined: Option<Joined>,
}

impl OutputCursor {
    fn next(&mut self, deadline: Option<Instant>) -> Result<Option<RecordBatch>> {
        let joined = match &mut self.joined {
            Some(joined) => joined,
            None => self.joined.insert(self.shared.take()?),
        };
        // An interrupt that came as the join was ending did not stop it, and is still due.
        exit::reading(|| joined.next_batch_by(deadline)).inspect(|_| interpreter::raise_interrupt_later())
    }
}

/// Each method that hands out rows takes the `pandas` entry of their schema's metadata.
#[pyclass(frozen, name = "Joined", module = "keyweld._native")]
pub struct PyJoined {
    pub shared: Arc<SharedJoin>,
    control: Control,
    explainer: Explainer,
    call: Call,
}

impl PyJoined {
    pub fn new(joined: Joined, exclusive: bool, call: Call) -> Self {
        let (schema, control, explainer) = (joined.schema(), joined.control(), joined.explainer());
        let shared = Arc::new(SharedJoin { joined: Mutex::new(Some(joined)), schema, exclusive });
        Self { shared, control, explainer, call }
    }

    fn cursor(&self) -> PyResult<OutputCursor> {
        let is_unread = self.shared.joined.lock().is_some();
        is_unread
            .then(|| OutputCursor { shared: self.shared.clone(), joined: None })
            .ok_or_else(|| to_python(already_read()))
    }

    fn schema_with(&self, pandas: Option<String>) -> SchemaRef {
        let schema = &self.shared.schema;
        let Some(pandas) = pandas else { return schema.clone() };
        Arc::new(Schema::new_with_metadata(schema.fields().clone(), [("pandas".into(), pandas)].into()))
    }
}

#[pymethods]
impl PyJoined {
    fn stream<'py>(&self, py: Python<'py>, pandas: Option<String>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut cursor = self.cursor()?;
        let mut has_other_readers = false;
        let next = move || {
            // A library with threads of its own may take the signal itself, and then read on the main thread as well.
            has_other_readers |= !interpreter::on_main_thread();
            let deadline = has_other_readers.then(|| Instant::now() + MAX_WAIT);
            interpreter::detached(|| cursor.next(deadline))
                .inspect_err(|_| interpreter::raise_interrupt_later())
        };
        PyCapsule::new_with_value(py, export_stream(self.schema_with(pandas), next), STREAM)
    }

    fn schema<'py>(&self, py: Python<'py>, pandas: Option<String>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.schema_with(pandas))
    }

    fn batches(&self, pandas: Option<String>) -> PyResult<BatchIterator> {
        Ok(BatchIterator { cursor: Mutex::new(self.cursor()?), schema: self.schema_with(pandas) })
    }

    /// Runs the join to its end, and returns a stream of its batches, which can no longer fail.
    fn read_all<'py>(&self, py: Python<'py>, pandas: Option<String>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut cursor = self.cursor()?;
        let read = move || std::iter::from_fn(|| cursor.next(None).transpose()).collect();
        stream_capsule(py, self.schema_with(pandas), py.detach::<Result<_>, _>(read).map_err(to_python)?)
    }

    fn cancel(&self) {
        self.control.cancel();
    }

    fn names(&self) -> Vec<&str> {
        self.shared.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// For each integer or Boolean column, the name of pandas' nullable dtype for it.
    fn nullable_dtypes(&self) -> Vec<Option<String>> {
        let name = |data_type: &DataType| match data_type {
            DataType::Boolean => Some("boolean".into()),
            _ => data_type.is_integer().then(|| data_type.to_string()),
        };
        self.shared.schema.fields().iter().map(|field| name(field.data_type())).collect()
    }

    /// The number of columns of each input.
    fn input_widths(&self) -> Vec<usize> {
        self.call.schemas.iter().map(|schema| schema.fields().len()).collect()
    }

    fn origins(&self, may_be_null: Vec<bool>) -> PyResult<Vec<ColumnOrigins>> {
        self.call.origins(&may_be_null).map_err(to_python)
    }

    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        stats_json(&py.detach(|| self.explainer.stats()))
    }

    fn explain(&self, py: Python<'_>, analyze: bool, json: bool) -> String {
        py.detach(|| {
            let plan = if analyze { self.explainer.analyze() } else { self.explainer.explain() };
            if json { plan.to_json() } else { plan.to_string() }
        })
    }
}

pub fn stats_json(stats: &Stats) -> PyResult<String> {
    serde_json::to_string(stats)
        .map_err(|cause| to_python(Error::new(ErrorKind::Internal, cause.to_string())))
}

fn schema_capsule<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, export_schema(schema).map_err(to_python)?, c"arrow_schema")
}

fn stream_capsule(
    py: Python<'_>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
) -> PyResult<Bound<'_, PyCapsule>> {
    let mut batches = batches.into_iter();
    PyCapsule::new_with_value(py, export_stream(schema, move || Ok(batches.next())), STREAM)
}

#[pyclass(frozen, module = "keyweld._native")]
struct BatchIterator {
    cursor: Mutex<OutputCursor>,
    schema: SchemaRef,
}

#[pymethods]
impl BatchIterator {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<PyBatch>> {
        let batch = py.detach(|| self.cursor.lock().next(None)).map_err(to_python)?;
        Ok(batch.map(|batch| PyBatch { batch, schema: self.schema.clone() }))
    }
}

/// Some rows of a result. Pass it to `pyarrow.record_batch` or `polars.DataFrame`.
#[pyclass(frozen, name = "Batch", module = "keyweld")]
pub struct PyBatch {
    batch: RecordBatch,
    /// The batch's schema, with metadata for pandas.
    schema: SchemaRef,
}

#[pymethods]
impl PyBatch {
    /// The Arrow PyCapsule interface.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        // The interface lets a producer keep its own schema.
        drop(requested_schema);
        let array = PyCapsule::new_with_value(py, export_batch(self.batch.clone()), c"arrow_array")?;
        Ok((schema_capsule(py, &self.schema)?, array))
    }

    /// The Arrow PyCapsule interface.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        stream_capsule(py, self.schema.clone(), vec![self.batch.clone()])
    }

    fn __len__(&self) -> usize {
        self.batch.num_rows()
    }
}
