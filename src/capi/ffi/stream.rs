//! Reads a host's stream.

use std::ffi::{CStr, c_int};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::{
    ArrowArray, ArrowArrayStream, ArrowSchema, Checks, Parking, import_batch, import_schema, prefixed,
};
use crate::{Error, ErrorKind, Input, Result};

/// A host's stream as a reader of batches. Dropping it releases the stream.
pub struct ImportedStream {
    /// Boxed, since the callbacks get its address.
    stream: Box<ArrowArrayStream>,
    schema: SchemaRef,
    checks: Checks,
    parking: Parking,
    /// How messages refer to it.
    name: String,
    ended: bool,
}

impl ImportedStream {
    /// Takes `stream` and reads its schema. `name` is for messages, as in "the left input failed".
    /// Arrays that a worker drops wait in `parking`.
    pub fn new(stream: ArrowArrayStream, name: &str, checks: Checks, parking: Parking) -> Result<Self> {
        let mut stream = Box::new(stream);
        let (Some(get_schema), Some(_), Some(_)) = (stream.get_schema, stream.get_next, stream.release)
        else {
            return Err(Error::invalid(format!(
                "the {name} input is a stream that was released, or lacks a callback"
            )));
        };
        let mut schema = ArrowSchema::empty();
        // SAFETY: the stream is live, and `schema` is there to be written.
        let code = unsafe { get_schema(&raw mut *stream, &raw mut schema) };
        if code != 0 {
            std::mem::forget(schema);
            return Err(failure(&mut stream, name, code));
        }
        let schema = import_schema(&schema).map_err(|cause| input_failed(name, &cause))?;
        Ok(Self { stream, schema, checks, parking, name: name.into(), ended: false })
    }

    /// The stream as an input whose arrays are released on the thread that reads it.
    pub fn into_input(self) -> Input {
        self.parking.clone().attach(Input::new(self))
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        type MayUnwind = unsafe extern "C-unwind" fn(*mut ArrowArrayStream, *mut ArrowArray) -> c_int;
        let Some(get_next) = self.stream.get_next.filter(|_| !self.ended) else { return Ok(None) };
        let mut array = ArrowArray::empty();
        // SAFETY: the stream is live, and `array` is there to be written. The two ABIs differ only in
        // allowing an unwind, which is how an exiting Python ends a thread that is in a generator.
        let code = unsafe {
            let get_next = std::mem::transmute::<unsafe extern "C" fn(_, _) -> _, MayUnwind>(get_next);
            get_next(&raw mut *self.stream, &raw mut array)
        };
        self.ended = code != 0 || array.is_released();
        if code != 0 {
            // After a failure the interface does not say what `array` holds.
            std::mem::forget(array);
            return Err(failure(&mut self.stream, &self.name, code));
        }
        let batch = (!self.ended).then(|| import_batch(self.parking.guard(array), &self.schema, self.checks));
        batch.transpose().map_err(|cause| input_failed(&self.name, &cause))
    }
}

fn input_failed(name: &str, cause: &Error) -> Error {
    prefixed(format_args!("the {name} input failed"), cause)
}

fn failure(stream: &mut ArrowArrayStream, name: &str, code: c_int) -> Error {
    // SAFETY: the last call on this live stream failed. The message is NULL, or lives until the next call.
    let message = stream.get_last_error.and_then(|get_last_error| unsafe {
        let text = get_last_error(stream);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    });
    let message = message.unwrap_or_else(|| std::io::Error::from_raw_os_error(code).to_string());
    input_failed(name, &Error::new(ErrorKind::Input, message))
}

impl Iterator for ImportedStream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(Into::into).transpose()
    }
}

impl RecordBatchReader for ImportedStream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
