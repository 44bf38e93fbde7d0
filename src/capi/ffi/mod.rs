//! The Arrow C Data and C Stream interfaces, for bindings to other languages.
//!
//! arrow-rs has its own importers and stream exporter. Those trust an array to match its schema,
//! apply nested offsets wrongly and let a panic abort the host, so only its structs are used here.

mod array;
mod export;
mod metadata;
#[cfg(feature = "driver")]
mod release;
mod schema;
#[cfg(feature = "driver")]
mod stream;
#[cfg(all(test, feature = "driver"))]
mod tests;

pub use arrow_array::ffi::{FFI_ArrowArray as ArrowArray, FFI_ArrowSchema as ArrowSchema};
pub use arrow_array::ffi_stream::FFI_ArrowArrayStream as ArrowArrayStream;

pub use array::Checks;
pub(crate) use array::{borrow_batch, copy_batch, import_batch};
pub(crate) use export::c_text;
pub use export::{export_batch, export_stream};
#[cfg(feature = "driver")]
pub(crate) use export::{export_join, take_join};
#[cfg(feature = "driver")]
pub use release::Parking;
pub use schema::export_schema;
pub(crate) use schema::import_schema;
#[cfg(feature = "driver")]
pub use stream::ImportedStream;

/// `cause`, with where it happened before its message.
fn prefixed(place: impl std::fmt::Display, cause: &crate::Error) -> crate::Error {
    crate::Error::new(cause.kind(), format!("{place}: {cause}"))
}
