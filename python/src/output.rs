//! A join's result, as Python objects.

use std::ffi::CStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{Schema, SchemaRef};
use keyweld::ffi::{export_batch, export_schema, export_stream};
use keyweld::{Control, Error, ErrorKind, Explainer, Result, Stats};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::to_python;
use crate::{exit, interpreter};

pub const STREAM: &CStr = c"arrow_array_stream";
/// Only the main thread hears Ctrl-C. A library that reads on another gets an empty batch this often, so that it can stop.
const LONGEST_SILENCE: Duration = Duration::from_millis(250);

/// A join that any number of exports share, until the first of them to read takes it.
pub struct Unread {
    joined: Mutex<Option<keyweld::Joined>>,
    pub schema: SchemaRef,
    /// It has an input that cannot be open at the same time as another such input.
    pub exclusive: bool,
}

impl Unread {
    pub fn take(&self) -> Result<keyweld::Joined> {
        self.joined.lock().take().ok_or_else(already_read)
    }
}

fn already_read() -> Error {
    let advice = "join again, or keep its rows with pyarrow.table(result)";
    Error::new(ErrorKind::State, format!("this result has already been read; {advice}"))
}

struct Reader {
    unread: Arc<Unread>,
    joined: Option<keyweld::Joined>,
}

impl Reader {
    fn next(&mut self, deadline: Option<Instant>) -> Result<Option<RecordBatch>> {
        let joined = match &mut self.joined {
            Some(joined) => joined,
            None => self.joined.insert(self.unread.take()?),
        };
        // An interrupt that came as the join was ending did not stop it.
        exit::reading(|| joined.next_batch_by(deadline)).inspect(|_| interpreter::pass_on_interrupt())
    }
}

/// The result of a join: a lazy Arrow stream that can be read once.
///
/// Pass it to `pyarrow.table`, `polars.DataFrame`, `pandas.DataFrame.from_arrow`, DuckDB or another join.
#[pyclass(frozen, module = "keyweld")]
pub struct Joined {
    unread: Arc<Unread>,
    control: Control,
    explainer: Explainer,
}

impl Joined {
    pub fn new(joined: keyweld::Joined, exclusive: bool) -> Self {
        let (schema, control, explainer) = (joined.schema(), joined.control(), joined.explainer());
        Self {
            unread: Arc::new(Unread { joined: Mutex::new(Some(joined)), schema, exclusive }),
            control,
            explainer,
        }
    }

    pub fn unread(&self) -> Arc<Unread> {
        self.unread.clone()
    }

    fn reader(&self) -> PyResult<Reader> {
        let is_unread = self.unread.joined.lock().is_some();
        is_unread
            .then(|| Reader { unread: self.unread(), joined: None })
            .ok_or_else(|| to_python(already_read()))
    }
}

#[pymethods]
impl Joined {
    /// The Arrow PyCapsule interface. It may be called any number of times until a batch is read.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface lets a producer keep its own schema.
        drop(requested_schema);
        let mut reader = self.reader()?;
        let next = move || {
            let deadline = (!interpreter::on_main_thread()).then(|| Instant::now() + LONGEST_SILENCE);
            interpreter::detached(|| reader.next(deadline)).inspect_err(|_| interpreter::pass_on_interrupt())
        };
        PyCapsule::new_with_value(py, export_stream(self.unread.schema.clone(), next), STREAM)
    }

    /// The Arrow PyCapsule interface, for `pyarrow.schema(result)`.
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.unread.schema)
    }

    /// Reads the result batch by batch. A failure is raised as `keyweld.Error`.
    fn batches(&self) -> PyResult<Batches> {
        Ok(Batches(Mutex::new(self.reader()?)))
    }

    /// Ends the join with an error for its reader. Any thread may call it.
    fn cancel(&self) {
        self.control.cancel();
    }

    /// The names of the output columns.
    #[getter]
    fn columns(&self) -> Vec<&str> {
        self.unread.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// The figures so far, and the settings really used. Complete once the stream has ended.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        stats_dict(py, || self.explainer.stats())
    }

    /// The plan as a text tree, or as JSON text. It runs nothing.
    ///
    /// With `analyze` it has the figures so far and advice, so read the result first.
    #[pyo3(signature = (*, analyze = false, json = false))]
    fn explain(&self, py: Python<'_>, analyze: bool, json: bool) -> String {
        let plan = py.detach(|| if analyze { self.explainer.analyze() } else { self.explainer.explain() });
        if json { plan.to_json() } else { plan.to_string() }
    }

    fn __repr__(&self) -> String {
        format!("<keyweld.Joined {:?}>", self.columns())
    }
}

pub fn stats_dict<'py>(py: Python<'py>, stats: impl FnOnce() -> Stats + Send) -> PyResult<Bound<'py, PyAny>> {
    let json = serde_json::to_string(&py.detach(stats));
    let json = json.map_err(|cause| to_python(Error::new(ErrorKind::Internal, cause.to_string())))?;
    py.import("json")?.call_method1("loads", (json,))
}

fn schema_capsule<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, export_schema(schema).map_err(to_python)?, c"arrow_schema")
}

#[pyclass(frozen, module = "keyweld")]
struct Batches(Mutex<Reader>);

#[pymethods]
impl Batches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Batch>> {
        Ok(py.detach(|| self.0.lock().next(None)).map_err(to_python)?.map(Batch))
    }
}

/// Some rows of a result. Pass it to `pyarrow.record_batch` or `polars.DataFrame`.
#[pyclass(frozen, module = "keyweld")]
pub struct Batch(RecordBatch);

#[pymethods]
impl Batch {
    /// The Arrow PyCapsule interface.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let array = PyCapsule::new_with_value(py, export_batch(self.0.clone()), c"arrow_array")?;
        Ok((schema_capsule(py, self.0.schema_ref())?, array))
    }

    /// The Arrow PyCapsule interface.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let mut batch = Some(self.0.clone());
        PyCapsule::new_with_value(py, export_stream(self.0.schema(), move || Ok(batch.take())), STREAM)
    }

    fn __len__(&self) -> usize {
        self.0.num_rows()
    }
}
