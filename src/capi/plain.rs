//! Joins of plain C arrays, for programs without an Arrow library.

use std::ffi::{CStr, c_char};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, bit_util};

use super::boundary::{bytes, items, non_null};
use super::options::kw_options;
use super::status::{call, kw_status};
use crate::memory::oom;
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

/// Row numbers that the host frees by their address alone. The item before them holds the vector's capacity.
struct RowList(Vec<i64>);

impl RowList {
    fn new() -> Self {
        Self(vec![0])
    }

    fn len(&self) -> usize {
        self.0.len() - 1
    }

    /// Adds `count` rows: those of `numbers`, or else `KW_NO_ROW`.
    fn append(&mut self, numbers: Option<&UInt64Array>, count: usize) -> Result<()> {
        oom::reserve(&mut self.0, count)?;
        match numbers {
            Some(numbers) => self.0.extend(numbers.iter().map(|row| row.map_or(KW_NO_ROW, |row| row as i64))),
            None => self.0.resize(self.0.len() + count, KW_NO_ROW),
        }
        Ok(())
    }

    fn into_raw(mut self) -> *mut i64 {
        self.0[0] = self.0.capacity() as i64;
        ManuallyDrop::new(self.0).as_mut_ptr().wrapping_add(1)
    }

    /// # Safety
    /// `rows` came from `into_raw`, and is not used again.
    unsafe fn free(rows: *mut i64) {
        // SAFETY: the vector starts one item earlier, and that item is its capacity.
        drop(unsafe { Vec::from_raw_parts(rows.sub(1), 0, rows.sub(1).read() as usize) });
    }
}

fn produce_pairs(
    out: Option<&mut MaybeUninit<kw_pairs>>,
    join: impl FnOnce() -> Result<[RowList; 2]>,
) -> kw_status {
    let body = || Ok((non_null(out, "out")?, join()?));
    call(None, body, |(out, [left, right])| {
        out.write(kw_pairs { count: left.len(), left: left.into_raw(), right: right.into_raw() });
    })
}

fn integer_keys(keys: &[i64]) -> Result<ArrayRef> {
    let mut values = Vec::new();
    oom::reserve(&mut values, keys.len())?;
    values.extend_from_slice(keys);
    Ok(Arc::new(Int64Array::from(values)))
}

fn string_keys<'a>(keys: impl ExactSizeIterator<Item = Option<&'a CStr>>) -> Result<ArrayRef> {
    let (count, mut offsets, mut data, mut validity) = (keys.len(), vec![0], Vec::new(), Vec::new());
    oom::reserve(&mut offsets, count)?;
    oom::reserve(&mut validity, count.div_ceil(8))?;
    validity.resize(count.div_ceil(8), 0);
    for (row, key) in keys.enumerate() {
        if let Some(key) = key.map(CStr::to_bytes) {
            if data.capacity() - data.len() < key.len() {
                oom::reserve(&mut data, key.len())?;
            }
            data.extend_from_slice(key);
            bit_util::set_bit(&mut validity, row);
        }
        offsets.push(data.len() as i64);
    }
    let nulls = NullBuffer::new(BooleanBuffer::new(validity.into(), 0, count));
    let nulls = (nulls.null_count() > 0).then_some(nulls);
    Ok(Arc::new(LargeBinaryArray::try_new(OffsetBuffer::new(offsets.into()), data.into(), nulls)?))
}

fn join(left: ArrayRef, right: ArrayRef, options: Option<&kw_options>) -> Result<[RowList; 2]> {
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
    let mut sides = [RowList::new(), RowList::new()];
    while let Some(batch) = joined.next_batch()? {
        for (rows, name) in sides.iter_mut().zip(&names) {
            rows.append(batch.column_by_name(name).map(AsArray::as_primitive), batch.num_rows())?;
        }
    }
    Ok(sides)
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
    produce_pairs(out, || {
        // SAFETY: the header's rules for lists.
        let (left, right) =
            unsafe { (items(left, left_count, "left")?, items(right, right_count, "right")?) };
        join(integer_keys(left)?, integer_keys(right)?, options)
    })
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
    produce_pairs(out, || {
        // SAFETY: the header's rules for lists.
        let (left, right) =
            unsafe { (items(left, left_count, "left")?, items(right, right_count, "right")?) };
        // SAFETY: the header's rules for text.
        let keys = |keys: &[*const c_char]| string_keys(keys.iter().map(|&key| unsafe { bytes(key) }));
        join(keys(left)?, keys(right)?, options)
    })
}

/// Frees both lists of `pairs`, whose pointers must be unchanged, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_pairs_free(pairs: Option<&mut kw_pairs>) {
    let Some(pairs) = pairs else { return };
    pairs.count = 0;
    for rows in [&mut pairs.left, &mut pairs.right].map(std::mem::take) {
        if !rows.is_null() {
            // SAFETY: `produce_pairs` wrote this pointer, and it was just replaced with NULL.
            unsafe { RowList::free(rows) };
        }
    }
}
