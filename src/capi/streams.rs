//! Streams in and a stream out, on Keyweld's own workers.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use arrow_array::RecordBatchReader;

use super::boundary::{free, given, produce, take, texts};
use super::control::kw_control;
use super::ffi::{ArrowArrayStream, export_stream};
use super::options::kw_options;
use super::status::kw_status;
use crate::operator::Table;
use crate::{BuiltTable, Joined, Side, TableCache};

/// A sealed hash table. Any threads may use it at once. Probes keep it alive after it is freed.
pub struct kw_table {
    pub(super) table: Table,
    /// What `Build::new` planned for the probe side.
    pub(super) planned_probe: Option<super::build::Intake>,
}

impl kw_table {
    fn built(table: BuiltTable) -> Box<Self> {
        Box::new(Self { table: table.into(), planned_probe: None })
    }
}

/// Keeps the last table for as long as its comparison values stay the same. Any threads may use it at once.
pub struct kw_cache {
    cache: TableCache,
    options: kw_options,
}

pub(super) fn export(
    mut joined: Joined,
    control: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> ArrowArrayStream {
    if let Some(control) = control {
        control.write(kw_control::of_streams(&joined));
    }
    export_stream(joined.schema(), move || joined.next_batch())
}

/// Checks the options, and writes the lazy result to `out`. Takes both inputs.
///
/// The thread that reads `out` reads the inputs and releases their arrays, and works beside Keyweld's
/// workers. Releasing `out` stops the join; its batches stay valid. `control` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_join(
    left: *mut ArrowArrayStream,
    right: *mut ArrowArrayStream,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<ArrowArrayStream>>,
    control: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let (left, right) = unsafe { (take(left), take(right)) };
    produce(out, || {
        let options = kw_options::or_default(options);
        let (left, right) = (options.input(left, Side::Left)?, options.input(right, Side::Right)?);
        Ok(export(crate::join(left, right, &options.engine)?, control))
    })
}

/// Takes `right`, reads it now, and builds a table that many joins can probe.
/// It uses the options' keys, "nulls_equal" and resources.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_table_build(
    right: *mut ArrowArrayStream,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Box<kw_table>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let right = unsafe { take(right) };
    produce(out, || {
        let options = kw_options::or_default(options);
        crate::build(options.input(right, Side::Right)?, &options.engine).map(kw_table::built)
    })
}

/// As `kw_join`, with a reusable table as the right side. Keys, "nulls_equal" and resources that
/// `options` leaves out are the table's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_table_join(
    table: Option<&kw_table>,
    left: *mut ArrowArrayStream,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<ArrowArrayStream>>,
    control: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let left = unsafe { take(left) };
    produce(out, || {
        let (table, options) =
            (BuiltTable::from(given(table, "table")?.table.clone()), kw_options::or_default(options));
        Ok(export(table.probe(options.input(left, Side::Left)?, &options.engine)?, control))
    })
}

/// Frees the handle. The table goes once no build, probe or cache holds it.
#[unsafe(no_mangle)]
pub extern "C" fn kw_table_free(table: Option<Box<kw_table>>) {
    free(table);
}

/// Makes a cache whose tables are built as by `kw_table_build` with `options`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_cache_new(
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Box<kw_cache>>>,
) -> kw_status {
    produce(out, || {
        let options = kw_options::or_default(options).into_owned();
        Ok(Box::new(kw_cache { cache: TableCache::new(options.engine.clone()), options }))
    })
}

/// Gives the last table if the `count` named comparison values are the last call's, and only
/// releases `right`. For other values it builds a new table from `right`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_cache_get(
    cache: Option<&kw_cache>,
    names: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    right: *mut ArrowArrayStream,
    out: Option<&mut MaybeUninit<Box<kw_table>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs, text and lists.
    let (right, names, values) =
        unsafe { (take(right), texts(names, count, "names"), texts(values, count, "values")) };
    produce(out, || {
        let kw_cache { cache, options } = given(cache, "cache")?;
        let values: Vec<_> = names?.into_iter().zip(values?).collect();
        cache.get(&values, || options.input(right, Side::Right)).map(kw_table::built)
    })
}

/// Frees a cache. Tables that it gave out stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn kw_cache_free(cache: Option<Box<kw_cache>>) {
    free(cache);
}
