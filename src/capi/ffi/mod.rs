//! The Arrow C Data and C Stream interfaces, for bindings to other languages.
//!
//! arrow-rs has its own importers and stream exporter. Those trust an array to match its schema,
//! apply nested offsets wrongly and let a panic abort the host, so only its structs are used here.

mod array;
mod export;
mod metadata;
mod release;
mod schema;
mod stream;
#[cfg(test)]
mod tests;

pub use arrow_array::ffi::{FFI_ArrowArray as ArrowArray, FFI_ArrowSchema as ArrowSchema};
pub use arrow_array::ffi_stream::FFI_ArrowArrayStream as ArrowArrayStream;

pub use array::Checks;
pub(crate) use array::{borrow_batch, copy_batch, import_batch};
pub(crate) use export::c_text;
pub use export::{export_batch, export_stream};
pub use release::Parking;
pub use schema::export_schema;
pub(crate) use schema::import_schema;
pub use stream::ImportedStream;
