//! Loops over plain slices of values, in shapes that the compiler vectorises.

use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::Result;

/// The values of a primitive array, as any type of their width.
pub(crate) fn values_of<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// A primitive array with the length and the NULLs of `like`.
pub(super) fn array_of(data_type: &DataType, values: Buffer, like: &dyn Array) -> Result<ArrayRef> {
    let data = ArrayData::builder(data_type.clone()).len(like.len()).add_buffer(values);
    Ok(make_array(data.nulls(like.nulls().cloned()).build()?))
}

/// The same bits as another type.
pub(crate) fn reinterpret(values: &dyn Array, data_type: DataType) -> Result<ArrayRef> {
    Ok(make_array(values.to_data().into_builder().data_type(data_type).build()?))
}

/// `array`, which is not encoded, with other NULLs.
pub(super) fn with_nulls(array: &dyn Array, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().nulls(nulls).build()?))
}

/// Runs `work`, which must be inlined, with AVX2 where there is some: plain x86-64 cannot compare or
/// multiply vectors of 64-bit numbers.
#[inline(always)]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = fearless_simd::Level::new().as_avx2() {
        return fearless_simd::Simd::vectorize(avx2, work);
    }
    work()
}

/// `change` of every value, and those for which it said that they do not fit, if there are any.
#[inline(always)]
pub(super) fn map_checked<A: Copy, B: ArrowNativeType>(
    values: &[A],
    change: impl Fn(A) -> (B, bool),
) -> (ScalarBuffer<B>, Option<BooleanBuffer>) {
    let mut changed = vec![B::default(); values.len()];
    let all_fit = with_avx2(
        #[inline(always)]
        || {
            let mut all_fit = true;
            for (slot, &value) in changed.iter_mut().zip(values) {
                let (value, fits) = change(value);
                *slot = value;
                all_fit &= fits;
            }
            all_fit
        },
    );
    (changed.into(), (!all_fit).then(|| bits_where(values, |value| !change(value).1)))
}

/// One bit for each value.
#[inline(always)]
pub(crate) fn bits_where<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    bits_where_pairs(values, values, |value, _| test(value))
}

/// One bit for each pair of values.
#[inline(always)]
pub(crate) fn bits_where_pairs<T: Copy>(a: &[T], b: &[T], test: impl Fn(T, T) -> bool) -> BooleanBuffer {
    debug_assert_eq!(a.len(), b.len());
    let mut words = vec![0u32; a.len().div_ceil(32)];
    with_avx2(
        #[inline(always)]
        || {
            let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
            for (word, (a, b)) in words.iter_mut().zip(a.iter().zip(b)) {
                *word = pack(a, b, &test);
            }
            if let Some(word) = words.get_mut(a.len()) {
                *word = pack(a_tail, b_tail, &test);
            }
        },
    );
    BooleanBuffer::new(Buffer::from_vec(words), 0, a.len())
}

#[inline(always)]
fn pack<T: Copy>(a: &[T], b: &[T], test: &impl Fn(T, T) -> bool) -> u32 {
    let mut word = 0;
    for (bit, (&a, &b)) in a.iter().zip(b).enumerate() {
        word |= u32::from(test(a, b)) << bit;
    }
    word.to_le()
}
