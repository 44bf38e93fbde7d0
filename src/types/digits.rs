//! Reads a number from text without losing a digit. Arrow's parsers round or truncate.

use std::cmp::Ordering;

use arrow_buffer::i256;
use arrow_schema::DataType;

use super::float::F16;
use super::scaled::overflowed;

/// A decimal number of any length: `whole.fraction * 10^exponent`.
pub(super) struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Digits<'a> {
    #[inline]
    pub fn read(text: &'a str) -> Option<Self> {
        let (negative, rest) = signed(text.as_bytes());
        let (whole, rest) = leading_digits(rest);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => leading_digits(rest),
            _ => (&[][..], rest),
        };
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => i64::from(str::from_utf8(rest).ok()?.parse::<i32>().ok()?),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    fn all(&self) -> impl Iterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    fn sign(&self) -> Ordering {
        if self.negative { Ordering::Less } else { Ordering::Greater }
    }

    /// The number times `10^scale`, cut towards zero, and how the uncut number compares with that.
    #[inline]
    pub fn scaled(&self, scale: i32) -> (i256, Ordering) {
        let count = self.whole.len() + self.fraction.len();
        let point = self.whole.len() as i64 + self.exponent + i64::from(scale);
        let kept = point.clamp(0, count as i64) as usize;
        let zeros = u32::try_from(point.max(0) - kept as i64).unwrap_or(u32::MAX);
        let mut digits = self.all().take(kept);
        let size = if point <= 19 {
            let size = digits.fold(0, |size, digit| size * 10 + u64::from(digit)) * 10u64.pow(zeros);
            Some(i256::from_i128(size.into()))
        } else {
            let ten = i256::from_i128(10);
            let size = digits.try_fold(i256::ZERO, |size, digit| {
                size.checked_mul(ten)?.checked_add(i256::from_i128(digit.into()))
            });
            size.and_then(|size| {
                if size == i256::ZERO { Some(size) } else { size.checked_mul(ten.checked_pow(zeros)?) }
            })
        };
        let Some(size) = size else { return overflowed(self.sign()) };
        let was_cut = kept < count && self.all().skip(kept).any(|digit| digit != 0);
        (
            if self.negative { size.wrapping_neg() } else { size },
            if was_cut { self.sign() } else { Ordering::Equal },
        )
    }

    /// The place of the first digit that is not zero, and the digits from it to the last such. These pairs order
    /// as the absolute values do.
    fn significant(&self) -> (i64, Vec<u8>) {
        let Some(first) = self.all().position(|digit| digit != 0) else { return (i64::MIN, Vec::new()) };
        let mut digits: Vec<u8> = self.all().skip(first).collect();
        digits.truncate(digits.iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1));
        (self.whole.len() as i64 + self.exponent - first as i64, digits)
    }
}

/// Whether both texts are numbers, and the same one.
pub(crate) fn are_equal_numbers(a: &str, b: &str) -> bool {
    let Some((a, b)) = Digits::read(a.trim_ascii()).zip(Digits::read(b.trim_ascii())) else { return false };
    // The first test rules out most pairs without allocating.
    a.all().filter(|&digit| digit != 0).eq(b.all().filter(|&digit| digit != 0))
        && a.significant() == b.significant()
        && (a.negative == b.negative || a.all().all(|digit| digit == 0))
}

pub(super) fn signed(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

pub(super) fn leading_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// The float of type `to` nearest to `text`, and how the text compares with it.
///
/// They are equal if the float, printed to as many digits, gives the text. So `0.1` is the float 0.1,
/// but `9007199254740993` is not the float 9007199254740992.
pub(super) fn read_float(text: &str, to: &DataType) -> Option<(f64, Ordering)> {
    let (value, sure_digits, min_normal) = match to {
        DataType::Float64 => (text.parse().ok()?, f64::DIGITS, f64::MIN_POSITIVE),
        DataType::Float32 => (text.parse::<f32>().ok()?.into(), f32::DIGITS, f32::MIN_POSITIVE.into()),
        _ => (F16::from_f64(text.parse().ok()?).to_f64(), F16::DIGITS, F16::MIN_POSITIVE.to_f64()),
    };
    // What is not digits is "NaN" or "inf".
    let Some(digits) = Digits::read(text) else { return Some((value, Ordering::Equal)) };
    if value.is_infinite() {
        return Some((value, digits.sign().reverse()));
    }
    if digits.all().count() <= sure_digits as usize && value.abs() >= min_normal {
        return Some((value, Ordering::Equal));
    }
    let written = digits.significant();
    let against = |printed: String| Some(written.cmp(&Digits::read(&printed)?.significant()));
    let shortest =
        if *to == DataType::Float32 { format!("{:e}", value as f32) } else { format!("{value:e}") };
    let order = match against(shortest)? {
        Ordering::Equal => Ordering::Equal,
        // No float has more than 767 digits.
        _ => against(format!("{value:.*e}", written.1.len().clamp(1, 800) - 1))?,
    };
    Some((value, if digits.negative { order.reverse() } else { order }))
}
