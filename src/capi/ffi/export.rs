//! Hands batches and streams to a host.

use std::ffi::{CString, c_char, c_int};

use arrow_array::{Array, RecordBatch, StructArray};
use arrow_schema::SchemaRef;

use super::{ArrowArray, ArrowArrayStream, ArrowSchema, export_schema};
#[cfg(feature = "driver")]
use crate::Joined;
use crate::error::contain;
use crate::memory::oom;
use crate::{Error, ErrorKind, Result};

/// `batch` as a struct array, which the host must release. It outlives whatever made it.
pub fn export_batch(batch: RecordBatch) -> ArrowArray {
    ArrowArray::new(&StructArray::from(batch).into_data())
}

/// A stream of what `next` returns, which the host must release.
///
/// A panic becomes an error, and so does a batch whose types are not those of `schema`.
/// After an error every read fails, so a result never just looks short.
pub fn export_stream(
    schema: SchemaRef,
    next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
) -> ArrowArrayStream {
    export(schema, Producer::Callback(Box::new(next)))
}

/// The result of a join as a stream, from which [`take_join`] gets it back.
#[cfg(feature = "driver")]
pub(crate) fn export_join(joined: Joined) -> ArrowArrayStream {
    export(arrow_array::RecordBatchReader::schema(&joined), Producer::Join(Box::new(joined)))
}

/// The join behind a stream from [`export_join`], so that a chain of them is one chain to the driver.
/// Any other stream, and one that has failed or whose callbacks a host has replaced, is left as it is.
#[cfg(feature = "driver")]
pub(crate) fn take_join(stream: &mut ArrowArrayStream) -> Option<Joined> {
    use std::ptr::fn_addr_eq;
    let is_own = fn_addr_eq(stream.release?, release as unsafe extern "C" fn(_))
        && fn_addr_eq(stream.get_schema?, get_schema as unsafe extern "C" fn(_, _) -> _)
        && fn_addr_eq(stream.get_next?, get_next as unsafe extern "C" fn(_, _) -> _);
    // SAFETY: only `export` gives a stream these callbacks, and the borrow keeps other threads out.
    let state = if is_own { unsafe { state(stream) }? } else { return None };
    match std::mem::replace(&mut state.producer, Producer::Callback(Box::new(|| Ok(None)))) {
        Producer::Join(joined) if state.failure.is_none() => Some(*joined),
        other => {
            state.producer = other;
            None
        }
    }
}

fn export(schema: SchemaRef, producer: Producer) -> ArrowArrayStream {
    let exported = Box::new(StreamState { schema, producer, failure: None });
    ArrowArrayStream {
        get_schema: Some(get_schema),
        get_next: Some(get_next),
        get_last_error: Some(get_last_error),
        release: Some(release),
        private_data: Box::into_raw(exported).cast(),
    }
}

/// A message as C text. Users' values in it may hold a NUL.
pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

enum Producer {
    Callback(Box<dyn FnMut() -> Result<Option<RecordBatch>> + Send>),
    #[cfg(feature = "driver")]
    Join(Box<Joined>),
}

struct StreamState {
    schema: SchemaRef,
    producer: Producer,
    failure: Option<(c_int, CString)>,
}

impl StreamState {
    fn next_array(&mut self) -> Result<ArrowArray> {
        let batch = match &mut self.producer {
            Producer::Callback(next) => next()?,
            #[cfg(feature = "driver")]
            Producer::Join(joined) => joined.next_batch()?,
        };
        let Some(batch) = batch else { return Ok(ArrowArray::empty()) };
        // An array names no type, so the consumer reads its buffers as the schema says.
        let fields = self.schema.fields();
        let mismatch =
            |what| Error::new(ErrorKind::Input, format!("a batch does not match its stream: {what}"));
        if batch.num_columns() != fields.len() {
            return Err(mismatch(format!("it has {} columns, not {}", batch.num_columns(), fields.len())));
        }
        for (field, column) in fields.iter().zip(batch.columns()) {
            let (declared, actual) = (field.data_type(), column.data_type());
            if declared != actual && !declared.equals_datatype(actual) {
                return Err(mismatch(format!("column {:?} is {actual}, not {declared}", field.name())));
            }
        }
        Ok(export_batch(batch))
    }
}

/// # Safety
/// `stream` is NULL, released, or a live stream from `export` that no other thread is using.
unsafe fn state<'a>(stream: *mut ArrowArrayStream) -> Option<&'a mut StreamState> {
    // SAFETY: the caller's promise. `release` sets `private_data` to NULL.
    unsafe { stream.as_ref()?.private_data.cast::<StreamState>().as_mut() }
}

/// Writes what `make` returns to `out`, or keeps its error and returns an `errno`.
///
/// # Safety
/// As for `state`, and `out` is NULL or can be written.
unsafe fn respond<T>(
    stream: *mut ArrowArrayStream,
    out: *mut T,
    make: fn(&mut StreamState) -> Result<T>,
) -> c_int {
    // SAFETY: the caller's promise.
    let Some(state) = (unsafe { state(stream) }) else { return libc::EINVAL };
    if state.failure.is_none() {
        match oom::watch(|| if out.is_null() { Err(Error::invalid("out is NULL")) } else { make(state) }) {
            // SAFETY: the caller's promise, and `out` is not NULL.
            Ok(value) => unsafe { out.write(value) },
            Err(error) => state.failure = Some((errno(error.kind()), c_text(&error.to_string()))),
        }
    }
    state.failure.as_ref().map_or(0, |(code, _)| *code)
}

fn errno(kind: ErrorKind) -> c_int {
    match kind {
        ErrorKind::Invalid | ErrorKind::State | ErrorKind::Data => libc::EINVAL,
        ErrorKind::Memory => libc::ENOMEM,
        ErrorKind::Cancelled => libc::ECANCELED,
        ErrorKind::Input | ErrorKind::Spill | ErrorKind::Internal => libc::EIO,
    }
}

unsafe extern "C" fn get_schema(stream: *mut ArrowArrayStream, out: *mut ArrowSchema) -> c_int {
    // SAFETY: the interface's rules for a consumer.
    unsafe { respond(stream, out, |state| export_schema(&state.schema)) }
}

unsafe extern "C" fn get_next(stream: *mut ArrowArrayStream, out: *mut ArrowArray) -> c_int {
    // SAFETY: the interface's rules for a consumer.
    unsafe { respond(stream, out, StreamState::next_array) }
}

unsafe extern "C" fn get_last_error(stream: *mut ArrowArrayStream) -> *const c_char {
    // SAFETY: the interface's rules for a consumer.
    let failure = unsafe { state(stream) }.and_then(|state| state.failure.as_ref());
    failure.map_or(std::ptr::null(), |(_, message)| message.as_ptr())
}

unsafe extern "C" fn release(stream: *mut ArrowArrayStream) {
    // SAFETY: the interface's rules for a consumer. The state came from a box, and is unlinked here.
    let state = unsafe {
        let Some(state) = state(stream) else { return };
        let state = Box::from_raw(state);
        stream.write(ArrowArrayStream::empty());
        state
    };
    // A release has no way to report an error.
    let _ = contain(|| {
        drop(state);
        #[cfg(feature = "driver")]
        super::release::release_orphans();
        Ok(())
    });
}
