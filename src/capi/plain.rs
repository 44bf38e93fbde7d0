//! Joins of plain C arrays, for programs without an Arrow library.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, Int64Array, LargeBinaryArray, RecordBatch};

use super::boundary::{bytes, free, items, produce};
use super::options::kw_options;
use super::status::kw_status;
use crate::{Error, JoinKind, Options, Result, Side};

/// Stands for the missing side of a pair.
pub const KW_NO_ROW: i64 = -1;

/// A result as positions in the two arrays: pair `i` is `left[i]` and `right[i]`.
/// A side is `KW_NO_ROW` where the row has no match, or the join kind does not show that side.
#[repr(C)]
pub struct kw_pairs {
    pub count: usize,
    pub left: *mut i64,
    pub right: *mut i64,
}

fn join(left: ArrayRef, right: ArrayRef, options: Option<&kw_options>) -> Result<kw_pairs> {
    let given = kw_options::or_default(options);
    let on = match given.engine.how {
        JoinKind::Mark => {
            return Err(Error::invalid("pairs have no place for a mark; use `semi` or kw_join"));
        }
        JoinKind::Cross => Vec::new(),
        _ => vec!["key".into()],
    };
    let names = Side::BOTH.map(|side| format!("{side}_row"));
    let shown = Side::BOTH.iter().zip(&names).filter(|(side, _)| given.engine.how.policy().shows(**side));
    let select = Some(shown.map(|(_, name)| name.clone()).collect());
    let options = Options { on, select, row_numbers: true, ..given.engine.clone() };
    let input =
        |keys| RecordBatch::try_from_iter([("key", keys)]).map(|batch| given.interruptible(batch.into()));
    let mut joined = crate::join(input(left)?, input(right)?, &options)?;
    let mut sides = [Vec::new(), Vec::new()];
    while let Some(batch) = joined.next_batch()? {
        for (rows, name) in sides.iter_mut().zip(&names) {
            let no_room =
                |_| Error::new(crate::ErrorKind::Memory, "the pairs do not fit in memory; use kw_join");
            rows.try_reserve(batch.num_rows()).map_err(no_room)?;
            match batch.column_by_name(name).map(|numbers| numbers.as_primitive::<UInt64Type>()) {
                Some(numbers) => {
                    rows.extend(numbers.iter().map(|row| row.map_or(KW_NO_ROW, |row| row as i64)))
                }
                None => rows.resize(rows.len() + batch.num_rows(), KW_NO_ROW),
            }
        }
    }
    let count = sides[0].len();
    let [left, right] = sides.map(|rows| Box::into_raw(rows.into_boxed_slice()).cast());
    Ok(kw_pairs { count, left, right })
}

/// Joins two arrays of integers, which stay the caller's. In `options` each side is one column, "key".
/// Free the result with `kw_pairs_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_join_integers(
    left: *const i64,
    left_count: usize,
    right: *const i64,
    right_count: usize,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<kw_pairs>>,
) -> kw_status {
    let keys = |keys, count, name| -> Result<ArrayRef> {
        // SAFETY: the header's rules for lists.
        Ok(Arc::new(Int64Array::from(unsafe { items::<i64>(keys, count, name) }?.to_vec())))
    };
    produce(out, || join(keys(left, left_count, "left")?, keys(right, right_count, "right")?, options))
}

/// As `kw_join_integers`, for strings in any encoding, compared byte by byte. A NULL pointer is a NULL key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_join_strings(
    left: *const *const c_char,
    left_count: usize,
    right: *const *const c_char,
    right_count: usize,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<kw_pairs>>,
) -> kw_status {
    let keys = |keys, count, name| -> Result<ArrayRef> {
        // SAFETY: the header's rules for text and lists.
        let keys = unsafe { items(keys, count, name)?.iter().map(|&key| bytes(key).map(CStr::to_bytes)) };
        Ok(Arc::new(keys.collect::<LargeBinaryArray>()))
    };
    produce(out, || join(keys(left, left_count, "left")?, keys(right, right_count, "right")?, options))
}

/// Frees both lists of unchanged `pairs`, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_pairs_free(pairs: Option<&mut kw_pairs>) {
    let Some(pairs) = pairs else { return };
    let count = std::mem::take(&mut pairs.count);
    for rows in [&mut pairs.left, &mut pairs.right].map(std::mem::take) {
        // SAFETY: a list is NULL, or the boxed slice of `count` rows that `join` made.
        free(
            (!rows.is_null())
                .then(|| unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(rows, count)) }),
        );
    }
}
