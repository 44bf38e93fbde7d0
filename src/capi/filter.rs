//! Runtime filters, which a host pushes into the scan of the probe side.

use std::mem::MaybeUninit;

use super::boundary::{free, non_null, produce, schema};
use super::ffi::{ArrowArray, ArrowSchema, Checks, borrow_batch, export_batch, export_schema};
use super::options::kw_options;
use super::status::{call, kw_status};
use super::table::kw_table;
use crate::operator::RuntimeFilter;

/// What a table's keys say about which probe rows can match. It covers spilled rows too, and keeps no
/// table alive. Any threads may use it at once.
pub struct kw_filter {
    filter: RuntimeFilter,
    checks: Checks,
}

/// Reads the table's keys once and makes their filter. Call it before the table's probe starts.
///
/// Writes NULL where dropping probe rows would change the result: with no keys, or where the kind
/// shows unmatched probe rows or depends on their NULLs. For a reusable table the kind is that of `options`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_filter_new(
    table: Option<&kw_table>,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Option<Box<kw_filter>>>>,
) -> kw_status {
    produce(out, || {
        let (kw_table { table, probe_format }, options) =
            (non_null(table, "table")?, kw_options::or_default(options));
        let (filter, checks) = match probe_format {
            Some(format) => (table.runtime_filter()?, format.checks),
            None => (table.runtime_filter_for(options.engine.how)?, options.checks),
        };
        Ok(filter.map(|filter| Box::new(kw_filter { filter, checks })))
    })
}

/// The columns of `kw_filter_range` and `kw_filter_keys`: one for each key, in the build side's type
/// without its encoding. Release the schema.
#[unsafe(no_mangle)]
pub extern "C" fn kw_filter_schema(
    filter: Option<&kw_filter>,
    out: Option<&mut MaybeUninit<ArrowSchema>>,
) -> kw_status {
    produce(out, || export_schema(non_null(filter, "filter")?.filter.range().schema_ref()))
}

/// A batch of two rows: each key's least and greatest value. Both are NULL for a key with no value, or of
/// a floating-point, interval or nested type. Under "nulls_equal", keep probe rows whose key is NULL too.
#[unsafe(no_mangle)]
pub extern "C" fn kw_filter_range(
    filter: Option<&kw_filter>,
    out: Option<&mut MaybeUninit<ArrowArray>>,
) -> kw_status {
    produce(out, || Ok(export_batch(non_null(filter, "filter")?.filter.range().clone())))
}

/// A batch of the distinct keys that can match, for an `IN` list. If there are more than 1,024, or they take
/// more than 1 MiB, the batch that is written has a NULL `release`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_filter_keys(
    filter: Option<&kw_filter>,
    out: Option<&mut MaybeUninit<ArrowArray>>,
) -> kw_status {
    produce(out, || {
        Ok(non_null(filter, "filter")?.filter.keys().cloned().map_or_else(ArrowArray::empty, export_batch))
    })
}

/// Tests rows against a Bloom filter. `keys` is a batch of the probe side's key columns only, in key order.
/// Writes one byte of `keep` for each row: 0 if it cannot match, else 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_filter_test(
    filter: Option<&kw_filter>,
    key_schema: Option<&ArrowSchema>,
    keys: Option<&ArrowArray>,
    keep: *mut u8,
) -> kw_status {
    let test = || {
        let kw_filter { filter, checks } = non_null(filter, "filter")?;
        // SAFETY: the batch is dropped in this closure. The filter keeps nothing of it, and returns a new bitmap.
        let keys =
            unsafe { borrow_batch(non_null(keys, "keys")?, &schema(key_schema, "key_schema")?, *checks) }?;
        non_null((!keep.is_null() || keys.num_rows() == 0).then_some(()), "keep")?;
        filter.test(&keys)
    };
    call(None, test, |passing| {
        for (row, passes) in passing.values().iter().enumerate() {
            // SAFETY: `test` gives one value for each row, and the header has `keep` hold that many bytes.
            unsafe { keep.add(row).write(passes.into()) };
        }
    })
}

/// Frees a filter.
#[unsafe(no_mangle)]
pub extern "C" fn kw_filter_free(filter: Option<Box<kw_filter>>) {
    free(filter);
}
