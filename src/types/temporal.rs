//! Reads dates and times from text. Arrow's parsers drop a time of day, a zone or digits without a word.

use std::cmp::Ordering;

use arrow_array::types::Date32Type;
use arrow_buffer::{IntervalMonthDayNano, i256};
use arrow_cast::parse::{Parser, parse_interval_month_day_nano};

use super::digits::{Digits, leading_digits};
use super::scaled::{SECONDS_PER_DAY, Scaled};

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// The Gregorian calendar repeats after a cycle of this many years, and days.
pub(super) const YEARS_PER_CYCLE: i128 = 400;
pub(super) const DAYS_PER_CYCLE: i128 = 146_097;

/// A time since midnight or since 1970, or a length of time.
#[derive(Default)]
pub(super) struct ParsedTime {
    nanos: i128,
    /// Whether the true value is a little more than `nanos`.
    has_finer_digits: bool,
    pub zoned: bool,
}

impl ParsedTime {
    /// `YYYY-MM-DD`, then perhaps a `T` or a space and a time of day.
    pub fn parse_date(text: &str) -> Option<Self> {
        let (date, time) = match text.split_once(['T', 't', ' ']) {
            Some((date, time)) => (date, Self::parse_time(time)?),
            None => (text, Self::default()),
        };
        let days = Date32Type::parse(date).map(i128::from).or_else(|| distant_days(date))?;
        Some(Self { nanos: days * SECONDS_PER_DAY * NANOS_PER_SECOND + time.nanos, ..time })
    }

    /// `HH:MM[:SS[.fraction]]`, then perhaps `Z`, `UTC` or an offset.
    pub fn parse_time(text: &str) -> Option<Self> {
        let (hours, rest) = below(25, text.as_bytes())?;
        let (minutes, rest) = below(60, rest.strip_prefix(b":")?)?;
        let (seconds, fraction, rest) = match rest.strip_prefix(b":").map(|rest| below(60, rest)) {
            None => (0, &[][..], rest),
            Some(seconds) => match seconds? {
                (seconds, [b'.', rest @ ..]) => (seconds, leading_digits(rest).0, leading_digits(rest).1),
                (seconds, rest) => (seconds, &[][..], rest),
            },
        };
        // The end of the day, 24:00, is the only time with that hour.
        if hours == 24 && (minutes + seconds > 0 || fraction.iter().any(|&digit| digit != b'0')) {
            return None;
        }
        let zone = rest.trim_ascii_start();
        let seconds = (hours * 60 + minutes - offset_minutes(zone)?) * 60 + seconds;
        let digit = |place: usize| fraction.get(place).map_or(0, |digit| i128::from(digit - b'0'));
        Some(Self {
            nanos: (0..9).fold(seconds, |nanos, place| nanos * 10 + digit(place)),
            has_finer_digits: fraction.iter().skip(9).any(|&digit| digit != b'0'),
            zoned: !zone.is_empty(),
        })
    }

    /// Words such as `2 hours 5 seconds`, or seconds as Arrow prints them: `PT1.5S`, `-PT3S`, `P0D`.
    pub fn parse_duration(text: &str) -> Option<Self> {
        let (sign, size) = text.strip_prefix('-').map_or((1, text), |size| (-1, size));
        if let Some(seconds) = size.strip_prefix("PT").and_then(|size| size.strip_suffix('S')) {
            let (nanos, rest) = Digits::read(seconds)?.scaled(9);
            let nanos = nanos.to_i128()?.checked_mul(sign)?;
            let is_less = rest.is_ne() && rest.is_lt() == (sign > 0);
            return Some(Self {
                nanos: nanos - i128::from(is_less),
                has_finer_digits: rest.is_ne(),
                zoned: false,
            });
        }
        if size == "P0D" {
            return Some(Self::default());
        }
        let interval = read_interval(text).filter(|interval| interval.months == 0)?;
        let days = i128::from(interval.days) * SECONDS_PER_DAY * NANOS_PER_SECOND;
        Some(Self { nanos: days + i128::from(interval.nanoseconds), ..Self::default() })
    }

    /// In units of `to`, rounded down, and how the true value compares with that.
    pub fn scaled(&self, to: &Scaled) -> (i256, Ordering) {
        let unit = to.nanos();
        let units = self.nanos.div_euclid(unit);
        let is_more = self.has_finer_digits || units.wrapping_mul(unit) != self.nanos;
        (i256::from_i128(units), if is_more { Ordering::Greater } else { Ordering::Equal })
    }
}

/// The days since 1970 of `+YYYYY-MM-DD`, with a sign and a year that may be too long for Arrow.
fn distant_days(date: &str) -> Option<i128> {
    let (year, month_and_day) = date.split_at(date.strip_prefix(['+', '-'])?.find('-')? + 1);
    let year = i128::from(year.parse::<i64>().ok()?);
    let (cycles, near_year) =
        ((year - 2000).div_euclid(YEARS_PER_CYCLE), 2000 + year.rem_euclid(YEARS_PER_CYCLE));
    let near_days = Date32Type::parse(&format!("{near_year}{month_and_day}"))?;
    (year.abs() > 9999).then_some(i128::from(near_days) + cycles * DAYS_PER_CYCLE)
}

/// Words such as `1 month 2.5 days`. Arrow takes a bare number for months, and cuts fractions off.
pub(crate) fn read_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let is_exact = |after_point: &str| {
        let (digits, rest) = after_point.split_at(leading_digits(after_point.as_bytes()).0.len());
        let unit = parse_interval_month_day_nano(&format!("1 {}", rest.split_whitespace().next()?)).ok()?;
        // A fraction of a year must be whole months. That of a month is taken of 30 days.
        let parts = match (unit.months, unit.nanoseconds) {
            (2.., _) => unit.months.into(),
            (_, 0) => SECONDS_PER_DAY * NANOS_PER_SECOND,
            (_, nanos) => nanos.into(),
        };
        let fraction = digits.parse::<i128>().ok()?.checked_mul(parts)?;
        Some(fraction % 10i128.checked_pow(digits.len() as u32)? == 0)
    };
    let is_whole = text.trim_end().ends_with(char::is_alphabetic)
        && text.split('.').skip(1).all(|after_point| is_exact(after_point) == Some(true));
    parse_interval_month_day_nano(text).ok().filter(|_| is_whole)
}

/// A number of one or two digits below `limit`, and the text after it.
fn below(limit: i128, text: &[u8]) -> Option<(i128, &[u8])> {
    let (digits, rest) = text.split_at(leading_digits(text).0.len().min(2));
    let number = digits.iter().fold(0, |number, digit| number * 10 + i128::from(digit - b'0'));
    (!digits.is_empty() && number < limit).then_some((number, rest))
}

fn offset_minutes(zone: &[u8]) -> Option<i128> {
    let (sign, size) = match zone {
        b"" | b"Z" | b"z" | b"UTC" => return Some(0),
        [b'+', size @ ..] => (1, size),
        [b'-', size @ ..] => (-1, size),
        _ => return None,
    };
    let (hours, rest) = below(24, size)?;
    let (minutes, rest) =
        if rest.is_empty() { (0, rest) } else { below(60, rest.strip_prefix(b":").unwrap_or(rest))? };
    rest.is_empty().then_some(sign * (hours * 60 + minutes))
}
