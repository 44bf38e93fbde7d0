//! The C ABI: the only `extern "C"` in the library.

pub mod ffi;
