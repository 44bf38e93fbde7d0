//! Options by name, so that new ones need no new ABI.

use std::borrow::Cow;
use std::ffi::c_char;
use std::mem::MaybeUninit;

use serde_json::Value;

use super::boundary::{free, non_null, produce, text, texts};
use super::callbacks::Interrupt;
use super::ffi::Checks;
use super::status::{call, kw_status};
use crate::side::Both;
use crate::{Error, Options, Result};

/// What to join on, what to return, and with which resources. Calls copy what they need from it.
/// Any threads may use it at once while none changes it.
#[derive(Clone)]
pub struct kw_options {
    pub(super) engine: Options,
    pub(super) checks: Checks,
    pub(super) interrupt: Option<Interrupt>,
    pub(super) rows: Both<Option<u64>>,
}

impl Default for kw_options {
    fn default() -> Self {
        Self { engine: Options::default(), checks: Checks::Views, interrupt: None, rows: Both::default() }
    }
}

impl kw_options {
    pub(super) fn or_default(options: Option<&Self>) -> Cow<'_, Self> {
        options.map(Cow::Borrowed).unwrap_or_default()
    }

    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        let refuse = |cause: serde_json::Error| Error::invalid(format!("option {name}: {cause}"));
        match name {
            "left_rows" => self.rows.left = serde_json::from_value(value).map_err(refuse)?,
            "right_rows" => self.rows.right = serde_json::from_value(value).map_err(refuse)?,
            "validate" => {
                let validate: Option<bool> = serde_json::from_value(value).map_err(refuse)?;
                self.checks = if validate == Some(true) { Checks::Contents } else { Checks::Views };
            }
            _ => self.engine.set(name, value)?,
        }
        Ok(())
    }
}

/// Changes a copy of the options, so that an error leaves them as they were.
pub(super) fn update(
    options: Option<&mut kw_options>,
    change: impl FnOnce(&mut kw_options) -> Result<()>,
) -> kw_status {
    let change_copy = || {
        let options = non_null(options, "options")?;
        let mut copy = options.clone();
        change(&mut copy).map(|()| (options, copy))
    };
    call(None, change_copy, |(options, copy)| *options = copy)
}

/// # Safety
/// `name` is NULL or C text.
unsafe fn set(
    options: Option<&mut kw_options>,
    name: *const c_char,
    value: impl FnOnce() -> Result<Value>,
) -> kw_status {
    // SAFETY: the caller's promise.
    update(options, |options| options.set(unsafe { text(name, "name") }?, value()?))
}

/// Makes options that have their defaults. Wherever a function takes `options`, NULL means the same.
#[unsafe(no_mangle)]
pub extern "C" fn kw_options_new(out: Option<&mut MaybeUninit<Box<kw_options>>>) -> kw_status {
    produce(out, || Ok(Box::default()))
}

/// Frees options. Joins that were made with them go on.
#[unsafe(no_mangle)]
pub extern "C" fn kw_options_free(options: Option<Box<kw_options>>) {
    free(options);
}

/// Sets an option to text: ("how", "left"), ("on", "id"), ("memory_limit", "256MiB").
/// On an error, this and the other setters leave the options as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_options_set_text(
    options: Option<&mut kw_options>,
    name: *const c_char,
    value: *const c_char,
) -> kw_status {
    // SAFETY: the header's rules for text.
    unsafe { set(options, name, || Ok(text(value, "value")?.into())) }
}

/// Sets an option to a number: ("threads", 4).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_options_set_number(
    options: Option<&mut kw_options>,
    name: *const c_char,
    value: u64,
) -> kw_status {
    // SAFETY: the header's rules for text.
    unsafe { set(options, name, || Ok(value.into())) }
}

/// Sets an option to true or false: ("ordered", true).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_options_set_flag(
    options: Option<&mut kw_options>,
    name: *const c_char,
    value: bool,
) -> kw_status {
    // SAFETY: the header's rules for text.
    unsafe { set(options, name, || Ok(value.into())) }
}

/// Sets "on", "left_on", "right_on" or "select" to `count` column names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_options_set_names(
    options: Option<&mut kw_options>,
    name: *const c_char,
    names: *const *const c_char,
    count: usize,
) -> kw_status {
    // SAFETY: the header's rules for text and lists.
    unsafe { set(options, name, || Ok(texts(names, count, "names")?.into())) }
}

/// Sets any option to a JSON value: ("nulls_equal", "[true, false]"). "null" gives it its default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_options_set_json(
    options: Option<&mut kw_options>,
    name: *const c_char,
    json: *const c_char,
) -> kw_status {
    let parse = |json| serde_json::from_str(json).map_err(|cause| Error::invalid(format!("`json`: {cause}")));
    // SAFETY: the header's rules for text.
    unsafe { set(options, name, || parse(text(json, "json")?)) }
}
