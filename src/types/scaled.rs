//! Integers, decimals, dates and times: each is a whole number of some unit.

use std::cmp::Ordering;
use std::ops::{BitAnd, Shr};

use arrow_array::{Array, ArrayRef, ArrowNativeTypeOp};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, ScalarBuffer, i256};
use arrow_schema::{DataType, TimeUnit};

use super::kernels::{array_of, map_checked, values_of};
use super::{Conformed, Nearest};
use crate::Result;

pub(super) const SECONDS_PER_DAY: i128 = 86_400;

/// The unit and the range of such a type. The unit is `multiple / 10^scale`, in seconds for dates and times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaled {
    pub scale: i32,
    pub multiple: i128,
    /// The decimal digits that a value may have.
    pub digits: i32,
    /// The range of the storage, which for a decimal is more than that of its digits.
    pub min: i256,
    pub max: i256,
    pub width: usize,
}

impl Scaled {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType as T;
        let width = data_type.primitive_width()?;
        let unsigned = data_type.is_unsigned_integer();
        let max = i256::MAX >> (256 - 8 * width - usize::from(unsigned)) as u8;
        let min = if unsigned { i256::ZERO } else { max.wrapping_neg().wrapping_sub(i256::ONE) };
        let digits = u64::wrap(max).ilog10() as i32 + 1;
        let whole = Self { scale: 0, multiple: 1, digits, min, max, width };
        match data_type {
            T::Decimal32(p, s) | T::Decimal64(p, s) | T::Decimal128(p, s) | T::Decimal256(p, s) => {
                Some(Self { scale: i32::from(*s), digits: i32::from(*p), ..whole })
            }
            T::Date32 => Some(Self { multiple: SECONDS_PER_DAY, ..whole }),
            T::Date64 => Some(Self { scale: 3, ..whole }),
            T::Time32(unit) | T::Time64(unit) | T::Timestamp(unit, _) | T::Duration(unit) => {
                let scale = match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                };
                Some(Self { scale, ..whole })
            }
            _ => data_type.is_integer().then_some(whole),
        }
    }

    /// For a type whose class says that it is scaled.
    pub(super) fn known(data_type: &DataType) -> Self {
        Self::of(data_type).expect("the classes were checked")
    }

    /// The nanoseconds in one unit of a date, time, timestamp or duration.
    pub(super) fn nanos(&self) -> i128 {
        self.multiple * 10i128.pow(9 - self.scale as u32)
    }

    pub fn is_finer_than(&self, other: &Self) -> bool {
        (self.scale, other.multiple) > (other.scale, self.multiple)
    }

    /// How many units of `finer` make one of this. `None` if no storage holds that many.
    fn units_of(&self, finer: &Self) -> Option<i256> {
        let power = i256::from_i128(10).checked_pow(finer.scale.abs_diff(self.scale))?;
        power.checked_mul(i256::from_i128(self.multiple / finer.multiple))
    }

    pub(super) fn is_u64(&self) -> bool {
        self.width == 8 && self.min == i256::ZERO
    }
}

/// An integer that values are stored in. Once inlined, `wrap(x.extend())` compiles to a plain `as`.
pub(super) trait Storage: ArrowNativeTypeOp + Ord {
    fn extend(self) -> i256;
    fn wrap(wide: i256) -> Self;
}

macro_rules! storage {
    ($($int:ty)*) => {$(
        impl Storage for $int {
            #[inline(always)]
            fn extend(self) -> i256 {
                i256::from_parts(self as i128 as u128, self as i128 >> 127)
            }

            #[inline(always)]
            fn wrap(wide: i256) -> Self {
                wide.to_parts().0 as Self
            }
        }
    )*};
}
storage!(i8 i16 i32 i64 i128 u8 u16 u32 u64);

impl Storage for i256 {
    fn extend(self) -> i256 {
        self
    }

    fn wrap(wide: i256) -> Self {
        wide
    }
}

/// Converts between two scaled types, computing in the narrowest of `i64`, `i128` and `i256` that holds both.
pub(super) fn convert(array: &ArrayRef, to_type: &DataType) -> Result<Conformed> {
    let (from, to) = (Scaled::known(array.data_type()), Scaled::known(to_type));
    // Without a change of scale, the upper half of `u64` can pass as negative and so out of range.
    let needs_65_bits = (from.is_u64() || to.is_u64()) && from.scale != to.scale;
    let (values, out_of_range) = match from.width.max(to.width) {
        ..=8 if !needs_65_bits => convert_in::<i64>(array, &from, &to),
        ..=16 => convert_in::<i128>(array, &from, &to),
        _ => convert_in::<i256>(array, &from, &to),
    };
    Ok(Conformed::new(array_of(to_type, values, array)?, out_of_range))
}

fn convert_in<W>(array: &ArrayRef, from: &Scaled, to: &Scaled) -> (Buffer, Option<BooleanBuffer>)
where
    W: Storage + Shr<u8, Output = W> + BitAnd<Output = W>,
{
    let values = load::<W>(array, from);
    let (wide_min, wide_max) = (W::MIN_TOTAL_ORDER.extend(), W::MAX_TOTAL_ORDER.extend());
    let min = if from.min == i256::ZERO { i256::ZERO } else { to.min.max(wide_min) };
    let max = to.max.min(wide_max);
    let divides = from.is_finer_than(to);
    let factor = if divides { to.units_of(from) } else { from.units_of(to) };
    let (values, out_of_range) = match factor.filter(|&factor| factor <= wide_max) {
        Some(i256::ONE) if min <= from.min && from.max <= max => (values, None),
        Some(i256::ONE) => return store(&values, to, W::wrap(min), W::wrap(max)),
        Some(factor) if divides => {
            // Division by way of the modular inverse: a multiple of `factor` gives its quotient, and any other
            // value gives a product outside `min..=max`.
            let shift = factor.trailing_zeros() as u8;
            let low_bits = W::wrap((i256::ONE << shift) - i256::ONE);
            let inverse = inverse(W::wrap(factor >> shift));
            let (min, max) = (W::wrap(min.max(wide_min / factor)), W::wrap(max.min(wide_max / factor)));
            map_checked(&values, |value| {
                let quotient = (value >> shift).mul_wrapping(inverse);
                (quotient, (value & low_bits == W::ZERO) & (min <= quotient) & (quotient <= max))
            })
        }
        factor => {
            // With a factor too large for `W`, only zero fits.
            let bound = |bound: i256| factor.map_or(W::ZERO, |factor| W::wrap(bound / factor));
            let (min, max, factor) = (bound(min), bound(max), factor.map_or(W::ZERO, W::wrap));
            map_checked(&values, |value| (value.mul_wrapping(factor), (min <= value) & (value <= max)))
        }
    };
    match to.width == size_of::<W>() {
        true => (values.into_inner(), out_of_range),
        false => (store(&values, to, W::MIN_TOTAL_ORDER, W::MAX_TOTAL_ORDER).0, out_of_range),
    }
}

/// What a `CAST` does with a value that lies between two of its new unit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    HalfAwayFromZero,
    TowardZero,
}

/// As [`convert`], but only values beyond the range of `to_type` are out of range.
pub(super) fn round(array: &ArrayRef, to_type: &DataType, rounding: Rounding) -> Result<Conformed> {
    let (from, to) = (Scaled::known(array.data_type()), Scaled::known(to_type));
    let (values, out_of_range) = match from.width.max(to.width) {
        _ if !from.is_finer_than(&to) => return convert(array, to_type),
        ..=8 if !from.is_u64() && from.scale - to.scale < 19 => round_in::<i64>(array, &from, &to, rounding),
        ..=16 => round_in::<i128>(array, &from, &to, rounding),
        _ => round_in::<i256>(array, &from, &to, rounding),
    };
    Ok(Conformed::new(array_of(to_type, values, array)?, out_of_range))
}

fn round_in<W: Storage>(
    array: &ArrayRef,
    from: &Scaled,
    to: &Scaled,
    rounding: Rounding,
) -> (Buffer, Option<BooleanBuffer>) {
    let (wide_min, wide_max) = (W::MIN_TOTAL_ORDER.extend(), W::MAX_TOTAL_ORDER.extend());
    // A factor too large for `W` is more than twice any value that has a decimal's digits.
    let factor = to.units_of(from).filter(|&factor| factor <= wide_max).map(W::wrap);
    let half = factor.map_or(W::ZERO, |factor| factor.div_wrapping(W::ONE.add_wrapping(W::ONE)));
    let rounded = |&value: &W| {
        let Some(factor) = factor else { return W::ZERO };
        let quotient = value.div_wrapping(factor);
        match value.sub_wrapping(quotient.mul_wrapping(factor)) {
            _ if rounding == Rounding::TowardZero => quotient,
            rest if rest >= half => quotient.add_wrapping(W::ONE),
            rest if rest <= half.neg_wrapping() => quotient.sub_wrapping(W::ONE),
            _ => quotient,
        }
    };
    let values: Vec<W> = load::<W>(array, from).iter().map(rounded).collect();
    store(&values, to, W::wrap(to.min.max(wide_min)), W::wrap(to.max.min(wide_max)))
}

/// The number that gives one when multiplied by `odd`, wrapping. Each of Newton's steps doubles the right bits.
fn inverse<W: Storage>(odd: W) -> W {
    let two = W::ONE.add_wrapping(W::ONE);
    (0..7).fold(odd, |guess, _| guess.mul_wrapping(two.sub_wrapping(odd.mul_wrapping(guess))))
}

/// The values of `array` as integers at least as wide as their own.
pub(super) fn load<W: Storage>(array: &dyn Array, from: &Scaled) -> ScalarBuffer<W> {
    fn extend<T: Storage, W: Storage>(array: &dyn Array) -> ScalarBuffer<W> {
        values_of::<T>(array).iter().map(|value| W::wrap(value.extend())).collect::<Vec<W>>().into()
    }
    match (from.width, from.min == i256::ZERO) {
        (width, _) if width == size_of::<W>() => values_of(array),
        (1, false) => extend::<i8, W>(array),
        (1, true) => extend::<u8, W>(array),
        (2, false) => extend::<i16, W>(array),
        (2, true) => extend::<u16, W>(array),
        (4, false) => extend::<i32, W>(array),
        (4, true) => extend::<u32, W>(array),
        (8, false) => extend::<i64, W>(array),
        (8, true) => extend::<u64, W>(array),
        _ => extend::<i128, W>(array),
    }
}

/// `values` at the width of `to`, and those outside `min..=max`.
fn store<W: Storage>(values: &[W], to: &Scaled, min: W, max: W) -> (Buffer, Option<BooleanBuffer>) {
    fn narrow<W: Storage, T: Storage>(values: &[W], min: W, max: W) -> (Buffer, Option<BooleanBuffer>) {
        let (values, out_of_range) =
            map_checked(values, |value| (T::wrap(value.extend()), (min <= value) & (value <= max)));
        (values.into_inner(), out_of_range)
    }
    match to.width {
        1 => narrow::<W, i8>(values, min, max),
        2 => narrow::<W, i16>(values, min, max),
        4 => narrow::<W, i32>(values, min, max),
        8 => narrow::<W, i64>(values, min, max),
        16 => narrow::<W, i128>(values, min, max),
        _ => narrow::<W, W>(values, min, max),
    }
}

/// `array` in a type whose unit is at least as fine, with values beyond its range at the range's ends.
pub(super) fn saturate(array: &ArrayRef, to_type: &DataType) -> Result<Nearest> {
    let (from, to) = (Scaled::known(array.data_type()), Scaled::known(to_type));
    let factor = from.units_of(&to);
    let mut column = SaturatingBuilder::new(to, array.len());
    for &value in &load::<i256>(array, &from) {
        let exact = factor.and_then(|factor| value.checked_mul(factor));
        column
            .push(exact.map_or_else(|| overflowed(value.cmp(&i256::ZERO)), |exact| (exact, Ordering::Equal)));
    }
    column.finish(to_type, array)
}

/// The nearest value to a number of this sign that overflowed 256 bits, and how the number compares with it.
pub(super) fn overflowed(sign: Ordering) -> (i256, Ordering) {
    match sign {
        Ordering::Less => (i256::MIN, sign),
        Ordering::Equal => (i256::ZERO, sign),
        Ordering::Greater => (i256::MAX, sign),
    }
}

/// Builds a [`Nearest`] row by row.
pub(super) struct SaturatingBuilder {
    to: Scaled,
    values: MutableBuffer,
    residuals: Vec<Ordering>,
}

impl SaturatingBuilder {
    pub fn new(to: Scaled, rows: usize) -> Self {
        Self { to, values: MutableBuffer::new(rows * to.width), residuals: Vec::with_capacity(rows) }
    }

    #[inline]
    pub fn push(&mut self, (value, residual): (i256, Ordering)) {
        let stored = value.clamp(self.to.min, self.to.max);
        self.residuals.push(value.cmp(&stored).then(residual));
        match self.to.width {
            1 => self.values.push(i8::wrap(stored)),
            2 => self.values.push(i16::wrap(stored)),
            4 => self.values.push(i32::wrap(stored)),
            8 => self.values.push(i64::wrap(stored)),
            16 => self.values.push(i128::wrap(stored)),
            _ => self.values.push(stored),
        }
    }

    pub fn finish(self, to_type: &DataType, like: &dyn Array) -> Result<Nearest> {
        Ok(Nearest::new(array_of(to_type, self.values.into(), like)?, self.residuals))
    }
}
