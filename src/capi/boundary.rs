//! The one place where C's pointers become Rust's values.

use std::alloc::Layout;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use super::ffi::{ArrowArray, ArrowArrayStream, ArrowSchema, c_text};
use super::status::{call, kw_status};
use crate::{Control, Error, Result};

/// An argument that must not be NULL.
pub fn non_null<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format!("the argument `{name}` is NULL")))
}

/// Runs `make` if there is a place for its result, and writes that only on success.
pub fn produce<T>(out: Option<&mut MaybeUninit<T>>, make: impl FnOnce() -> Result<T>) -> kw_status {
    produce_in(None, out, make)
}

/// As [`produce`], for a call that is a step of `join`.
pub fn produce_in<T>(
    join: Option<&Control>,
    out: Option<&mut MaybeUninit<T>>,
    make: impl FnOnce() -> Result<T>,
) -> kw_status {
    call(join, || Ok((non_null(out, "out")?, make()?)), |(out, value)| _ = out.write(value))
}

/// As [`produce`], for text that the host frees with `kw_text_free`.
pub fn produce_text(
    out: Option<&mut MaybeUninit<*mut c_char>>,
    make: impl FnOnce() -> Result<String>,
) -> kw_status {
    call(None, || Ok((non_null(out, "out")?, c_text(&make()?))), |(out, text)| _ = out.write(text.into_raw()))
}

/// Drops a handle, which has no way to report an error.
pub fn free<T>(handle: T) {
    let _ = crate::error::contain(|| {
        drop(handle);
        Ok(())
    });
}

/// # Safety
/// `pointer` is NULL, or text that ends in NUL and lives for `'a`.
pub unsafe fn bytes<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// # Safety
/// As for [`bytes`].
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let bytes = non_null(unsafe { bytes(pointer) }, name)?;
    bytes.to_str().map_err(|_| Error::invalid(format!("the argument `{name}` is not UTF-8: {bytes:?}")))
}

/// Refuses a list that cannot exist, such as one whose count is a negative number cast to `size_t`.
pub fn check_list<T>(pointer: *const T, count: usize, name: &str) -> Result<()> {
    non_null((!pointer.is_null()).then_some(()), name)?;
    if Layout::array::<T>(count).is_err() {
        return Err(Error::invalid(format!("the argument `{name}` cannot have {count} items")));
    }
    if !pointer.is_aligned() {
        return Err(Error::invalid(format!("the argument `{name}` is not aligned for its type")));
    }
    Ok(())
}

/// # Safety
/// `pointer` is NULL, or `count` items that live for `'a`.
pub unsafe fn items<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_list(pointer, count, name)?;
    // SAFETY: the pointer is aligned and not NULL, and the size fits. The caller promises the rest.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// As for [`items`], and each item as for [`bytes`].
pub unsafe fn texts(pointer: *const *const c_char, count: usize, name: &str) -> Result<Vec<String>> {
    // SAFETY: the caller's promise.
    unsafe { items(pointer, count, name)?.iter().map(|&item| text(item, name).map(Into::into)).collect() }
}

/// An Arrow struct, which is moved by copying it and marking the original as released.
pub trait Movable {
    fn released() -> Self;
}

impl Movable for ArrowArray {
    fn released() -> Self {
        Self::empty()
    }
}

impl Movable for ArrowArrayStream {
    fn released() -> Self {
        Self::empty()
    }
}

/// Takes an Arrow input. Functions do this first, so that every later path releases it.
///
/// # Safety
/// `pointer` is NULL, or points at a live or released struct.
pub unsafe fn take<T: Movable>(pointer: *mut T) -> Option<T> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { pointer.replace(T::released()) })
}

/// A schema that the host keeps.
pub fn schema(schema: Option<&ArrowSchema>, name: &str) -> Result<arrow_schema::SchemaRef> {
    super::ffi::import_schema(non_null(schema, name)?)
        .map_err(|cause| Error::invalid(format!("`{name}`: {cause}")))
}
