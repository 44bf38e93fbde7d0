//! Python objects as inputs of a join.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use keyweld::ffi::{ArrowArrayStream, Checks, ImportedStream, Parking};
use keyweld::{Error, ErrorKind, Input, Result};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::output::{Joined, STREAM, Unread};
use crate::{error, exit, interpreter};

/// An input whose schema is known, and of which no row has been read.
pub enum Source {
    Streams { input: Input, exclusive: bool },
    Result(Arc<Unread>),
}

impl Source {
    /// From what `_inputs.streams` returns. `name` is for messages.
    pub fn new(given: &Bound<'_, PyAny>, name: &str, checks: Checks) -> Result<Self> {
        if let Ok(joined) = given.cast::<Joined>() {
            return Ok(Self::Result(joined.get().unread()));
        }
        let (first, more, rows, exclusive): (Bound<'_, PyAny>, _, Option<u64>, bool) =
            given.extract().map_err(|cause| failure(given.py(), name, cause))?;
        let first = if exclusive { exit::call(&first) } else { Ok(first) };
        let first = first.map_err(|cause| failure(given.py(), name, cause))?;
        let (stream, parking) = (take_stream(&first, name)?, Parking::default());
        let first = ImportedStream::new(stream, name, checks, parking.clone())?;
        let (schema, current) = (first.schema(), (!exclusive).then_some(first));
        let reader =
            Streams { schema, current, more, exclusive, name: name.into(), checks, parking: parking.clone() };
        let input = parking.attach(Input::new(reader));
        Ok(Self::Streams { input: rows.into_iter().fold(input, Input::with_rows), exclusive })
    }

    /// Whether it cannot be open at the same time as another such input.
    pub fn is_exclusive(&self) -> bool {
        match self {
            Self::Streams { exclusive, .. } => *exclusive,
            Self::Result(unread) => unread.exclusive,
        }
    }

    /// Whether `into_input` uses up something that the caller could otherwise still read.
    pub fn is_result(&self) -> bool {
        matches!(self, Self::Result(_))
    }

    /// The same columns with no rows, to try options on.
    pub fn stand_in(&self) -> Input {
        let schema = match self {
            Self::Streams { input, .. } => input.schema(),
            Self::Result(unread) => &unread.schema,
        };
        Input::from_batches(schema.clone(), Vec::new())
    }

    pub fn into_input(self) -> Result<Input> {
        let input = match self {
            Self::Streams { input, .. } => input,
            Self::Result(unread) => unread.take()?.into(),
        };
        Ok(input.with_hook(interpreter::signal_hook()))
    }
}

fn failure(py: Python<'_>, name: &str, cause: PyErr) -> Error {
    error::from_python(py, &format!("the {name} input"), cause)
}

fn take_stream(capsule: &Bound<'_, PyAny>, name: &str) -> Result<ArrowArrayStream> {
    let pointer =
        capsule.cast::<PyCapsule>().map_err(PyErr::from).and_then(|c| c.pointer_checked(Some(STREAM)));
    let pointer = pointer.map_err(|cause| failure(capsule.py(), name, cause))?;
    // SAFETY: a capsule of this name holds a stream, which its consumer moves out.
    Ok(unsafe { ArrowArrayStream::from_raw(pointer.cast().as_ptr()) })
}

/// Streams that follow each other, such as one for each item of a generator.
struct Streams {
    schema: SchemaRef,
    current: Option<ImportedStream>,
    /// Returns the next stream's capsule, or `None`.
    more: Option<Py<PyAny>>,
    exclusive: bool,
    name: String,
    checks: Checks,
    parking: Parking,
}

impl Streams {
    fn read(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = exit::until_exit(|| self.current.as_mut().and_then(Iterator::next)) {
                return self.with_own_schema(batch?).map(Some);
            }
            self.current = None;
            self.current = self.open_next()?;
            if self.current.is_none() {
                return Ok(None);
            }
        }
    }

    fn open_next(&self) -> Result<Option<ImportedStream>> {
        let Some(more) = &self.more else { return Ok(None) };
        interpreter::attached(|py| {
            let capsule = exit::call(more.bind(py)).map_err(|cause| failure(py, &self.name, cause))?;
            if capsule.is_none() {
                return Ok(None);
            }
            let stream = take_stream(&capsule, &self.name)?;
            let stream = ImportedStream::new(stream, &self.name, self.checks, self.parking.clone())?;
            let schema = stream.schema();
            // DuckDB renames a repeated column in the query that gives the schema.
            let compared = |(name, data_type)| ((!self.exclusive).then_some(name), data_type);
            if !columns(&schema).map(compared).eq(columns(&self.schema).map(compared)) {
                let (before, after) = (describe(&self.schema), describe(&schema));
                return Err(self.refuse(format!("its columns changed from ({before}) to ({after})")));
            }
            Ok(Some(stream))
        })
    }

    /// Later streams may differ from the first in metadata and nullability.
    fn with_own_schema(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if Arc::ptr_eq(batch.schema_ref(), &self.schema) {
            return Ok(batch);
        }
        let (_, columns, rows) = batch.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|cause| self.refuse(cause.to_string()))
    }

    fn refuse(&self, cause: String) -> Error {
        Error::new(ErrorKind::Input, format!("the {} input failed: {cause}", self.name))
    }
}

fn columns(schema: &Schema) -> impl Iterator<Item = (&String, &arrow_schema::DataType)> {
    schema.fields().iter().map(|field| (field.name(), field.data_type()))
}

fn describe(schema: &Schema) -> String {
    columns(schema).map(|(name, data_type)| format!("{name:?}: {data_type}")).collect::<Vec<_>>().join(", ")
}

impl Drop for Streams {
    /// Closes a generator now. Without the GIL, PyO3 would put that off.
    fn drop(&mut self) {
        if let Some(more) = self.more.take() {
            Python::try_attach(|_| drop(more));
        }
    }
}

impl Iterator for Streams {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(Into::into).transpose()
    }
}

impl RecordBatchReader for Streams {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
