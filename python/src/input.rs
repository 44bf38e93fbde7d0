//! Python objects as inputs of a join.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_schema::{ArrowError, Field, FieldRef, Schema, SchemaRef};
use keyweld::ffi::{ArrowArrayStream, Checks, ImportedStream, Parking};
use keyweld::{Error, ErrorKind, Input, Result, UNTYPED};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::origin::empty_input;
use crate::output::{PyJoined, STREAM, SharedJoin};
use crate::{error, exit, interpreter};

/// An input whose schema is known, and of which no row has been read.
pub enum PendingInput {
    Streams { input: Input, exclusive: bool },
    Result(Arc<SharedJoin>),
}

impl PendingInput {
    /// From what `_inputs.open_input` returns. `name` is for messages.
    pub fn new(given: &Bound<'_, PyAny>, name: &str, checks: Checks) -> Result<Self> {
        if let Ok(joined) = given.cast::<PyJoined>() {
            return Ok(Self::Result(joined.get().shared.clone()));
        }
        let (first, more, rows, exclusive, untyped): (Bound<'_, PyAny>, _, Option<u64>, bool, Vec<usize>) =
            given.extract().map_err(|cause| failure(given.py(), name, cause))?;
        let first = if exclusive { exit::call(&first) } else { Ok(first) };
        let first = first.map_err(|cause| failure(given.py(), name, cause))?;
        let (stream, parking) = (take_stream(&first, name)?, Parking::default());
        let first = ImportedStream::new(stream, name, checks, parking.clone())?;
        let (schema, current) = (with_untyped(first.schema(), &untyped), (!exclusive).then_some(first));
        let reader = StreamSequence {
            schema,
            current,
            more,
            exclusive,
            name: name.into(),
            checks,
            parking: parking.clone(),
        };
        let input = parking.attach(Input::new(reader));
        Ok(Self::Streams { input: rows.into_iter().fold(input, Input::with_rows), exclusive })
    }

    /// Whether it cannot be open at the same time as another such input.
    pub fn is_exclusive(&self) -> bool {
        match self {
            Self::Streams { exclusive, .. } => *exclusive,
            Self::Result(shared) => shared.exclusive,
        }
    }

    /// Whether `into_input` uses up something that the caller could otherwise still read.
    pub fn is_result(&self) -> bool {
        matches!(self, Self::Result(_))
    }

    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Streams { input, .. } => input.schema().clone(),
            Self::Result(shared) => shared.schema.clone(),
        }
    }

    /// The same columns with no rows, to try options on.
    pub fn without_rows(&self) -> Result<Input> {
        match self {
            Self::Streams { .. } => Ok(empty_input(self.schema())),
            Self::Result(shared) => shared.without_rows(),
        }
    }

    pub fn into_input(self) -> Result<Input> {
        let input = match self {
            Self::Streams { input, .. } => input,
            Self::Result(shared) => shared.take()?.into(),
        };
        Ok(input.with_hook(interpreter::signal_hook()))
    }
}

/// Marks the text `columns` as holding numbers, so that they compare with numbers by value.
fn with_untyped(schema: SchemaRef, columns: &[usize]) -> SchemaRef {
    if columns.is_empty() {
        return schema;
    }
    let mut fields: Vec<Field> = schema.fields().iter().map(|field| Field::clone(field)).collect();
    for &column in columns {
        fields[column].metadata_mut().insert(UNTYPED.into(), "true".into());
    }
    Arc::new(Schema::new(fields))
}

fn failure(py: Python<'_>, name: &str, cause: PyErr) -> Error {
    error::from_python(py, &format!("the {name} input"), cause)
}

fn take_stream(capsule: &Bound<'_, PyAny>, name: &str) -> Result<ArrowArrayStream> {
    let pointer =
        capsule.cast::<PyCapsule>().map_err(PyErr::from).and_then(|c| c.pointer_checked(Some(STREAM)));
    let pointer = pointer.map_err(|cause| failure(capsule.py(), name, cause))?;
    // SAFETY: by the Arrow PyCapsule interface, a capsule of this name points to an `ArrowArrayStream`
    // for as long as it lives. `from_raw` leaves a released one there, which the capsule's destructor skips.
    Ok(unsafe { ArrowArrayStream::from_raw(pointer.cast().as_ptr()) })
}

/// Streams that follow each other, such as one for each item of a generator.
struct StreamSequence {
    schema: SchemaRef,
    current: Option<ImportedStream>,
    /// Returns the next stream's capsule, or `None`.
    more: Option<Py<PyAny>>,
    exclusive: bool,
    name: String,
    checks: Checks,
    parking: Parking,
}

impl StreamSequence {
    fn read(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = exit::park_on_exit(|| self.current.as_mut().and_then(Iterator::next)) {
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
            let is_same = |(old, new): (&FieldRef, &FieldRef)| {
                (self.exclusive || old.name() == new.name())
                    && old.data_type() == new.data_type()
                    && type_parameters(old) == type_parameters(new)
            };
            let (old, new) = (self.schema.fields(), schema.fields());
            if old.len() != new.len() || !old.iter().zip(new).all(is_same) {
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

/// The metadata that gives the stored values their meaning, such as the frequency of a pandas period.
fn type_parameters(field: &Field) -> Option<(&str, &str)> {
    match field.extension_type_name() {
        Some(name) => Some((name, field.extension_type_metadata().unwrap_or_default())),
        None => enum_values(field).map(|values| ("Enum ", values)),
    }
}

/// The values of a Polars Enum. Polars reads any other value in such a column as NULL.
pub fn enum_values(field: &Field) -> Option<&str> {
    field.metadata().iter().find(|(key, _)| key.starts_with("_PL_ENUM_VALUES")).map(|(_, values)| &**values)
}

fn describe(schema: &Schema) -> String {
    let columns = schema.fields().iter().map(|field| match type_parameters(field) {
        Some((name, parameters)) => format!("{:?}: {name}{parameters}", field.name()),
        None => format!("{:?}: {}", field.name(), field.data_type()),
    });
    columns.collect::<Vec<_>>().join(", ")
}

impl Drop for StreamSequence {
    /// Closes a generator now. Without the GIL, PyO3 would put that off.
    fn drop(&mut self) {
        if let Some(more) = self.more.take() {
            Python::try_attach(|_| drop(more));
        }
    }
}

impl Iterator for StreamSequence {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(Into::into).transpose()
    }
}

impl RecordBatchReader for StreamSequence {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
