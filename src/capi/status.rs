//! Statuses and messages: the one place where errors and panics stop.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::boundary::free;
use super::ffi::c_text;
use crate::memory::oom;
use crate::{Control, ErrorKind, Result};

/// Goes up when a program built with an older header would no longer work. It is the soname's number.
pub const KW_ABI_VERSION: u32 = 1;

/// How a call went. After anything but `KW_OK`, `kw_last_error` says why.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum kw_status {
    KW_OK = 0,
    /// A bad argument, option, column name, type or expression.
    KW_INVALID = 1,
    /// A call that the handle's state does not allow.
    KW_STATE = 2,
    /// An input stream or a callback failed, or an array does not match its schema.
    KW_INPUT = 3,
    /// The rows are at fault: an overflow, a failed cast, a second match in a `single` join.
    KW_DATA = 4,
    /// An allocation failed, or the join does not fit in its memory and may not spill.
    KW_MEMORY = 5,
    /// A spill file could not be written or read back.
    KW_SPILL = 6,
    KW_CANCELLED = 7,
    /// A fault in Keyweld.
    KW_INTERNAL = 8,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of a C function, and then `write`s its outputs, which must neither allocate nor fail.
///
/// An allocation may fail after the body has taken rows from `join` or given it some, so that ends the join.
pub(super) fn call<T>(
    join: Option<&Control>,
    body: impl FnOnce() -> Result<T>,
    write: impl FnOnce(T),
) -> kw_status {
    status(oom::watch(body).map(write).map_err(|error| match join {
        Some(join) if error.kind() == ErrorKind::Memory => join.fail(error),
        _ => error,
    }))
}

/// Keeps an error's message for `kw_last_error`.
pub(super) fn status(result: Result<()>) -> kw_status {
    let Err(error) = result else { return kw_status::KW_OK };
    // A thread that is ending has no place for the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(&error.to_string())));
    match error.kind() {
        ErrorKind::Invalid => kw_status::KW_INVALID,
        ErrorKind::State => kw_status::KW_STATE,
        ErrorKind::Input => kw_status::KW_INPUT,
        ErrorKind::Data => kw_status::KW_DATA,
        ErrorKind::Memory => kw_status::KW_MEMORY,
        ErrorKind::Spill => kw_status::KW_SPILL,
        ErrorKind::Cancelled => kw_status::KW_CANCELLED,
        ErrorKind::Internal => kw_status::KW_INTERNAL,
    }
}

/// The library's version, such as "0.1.0". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn kw_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The `KW_ABI_VERSION` that the library was built with.
#[unsafe(no_mangle)]
pub extern "C" fn kw_abi_version() -> u32 {
    KW_ABI_VERSION
}

/// The message of the last call that failed on this thread, or "". It lives until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn kw_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Frees text that a function wrote to a `char **`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_text_free(text: *mut c_char) {
    // SAFETY: the header has such text come from `produce_text`, which used `CString::into_raw`.
    free((!text.is_null()).then(|| unsafe { CString::from_raw(text) }));
}
