//! Finds a type that holds every number of a field exactly.

use arrow_schema::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};

/// A float gives back any number of so few digits, unless its exponent is extreme.
const FLOAT_DIGITS: usize = 15;
const FLOAT_EXPONENT: i64 = 300;

/// The decimal type in which numbers are stored wherever they fit, so that files of the same data have one schema.
const STORED_DIGITS: u8 = 38;
const STORED_PLACES: i8 = 18;

/// The type in which a file with types stores numbers whose narrowest type is `exact`.
pub fn stored_type(exact: &DataType) -> DataType {
    match *exact {
        DataType::Decimal128(digits, places @ ..=STORED_PLACES)
            if digits as i8 - places <= STORED_DIGITS as i8 - STORED_PLACES =>
        {
            DataType::Decimal128(STORED_DIGITS, STORED_PLACES)
        }
        _ => exact.clone(),
    }
}

/// The digits that a field's numbers need, and the types that would change one of them.
#[derive(Clone, Copy, Default)]
pub struct NumberRange {
    whole_digits: i64,
    fraction_digits: i64,
    /// Whether one is not written just as an `Int64` would be.
    pub beyond_int64: bool,
    /// Whether one would change as a `Float64`.
    beyond_float64: bool,
}

impl NumberRange {
    pub fn of(json: &str) -> Self {
        let unsigned = json.trim_start_matches('-');
        if json != "-0" && json.parse::<i64>().is_ok() {
            let beyond_float64 = unsigned.len() > FLOAT_DIGITS && !survives_float(unsigned);
            return Self { whole_digits: unsigned.len() as i64, beyond_float64, ..Self::default() };
        }
        let (whole, fraction, exponent) = parts(unsigned);
        let is_short = whole.len() + fraction.len() <= FLOAT_DIGITS && exponent.abs() < FLOAT_EXPONENT - 20;
        let places = fraction.trim_end_matches('0').len();
        Self {
            whole_digits: (whole.trim_start_matches('0').len() as i64 + exponent).max(0),
            fraction_digits: (places as i64 - exponent).max(0),
            beyond_int64: true,
            beyond_float64: !is_short && !survives_float(unsigned),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.fraction_digits = self.fraction_digits.max(other.fraction_digits);
        self.beyond_int64 |= other.beyond_int64;
        self.beyond_float64 |= other.beyond_float64;
    }

    pub fn float_type(self) -> Option<DataType> {
        (!self.beyond_float64).then_some(DataType::Float64)
    }

    /// The narrowest decimal of 128 bits that holds them all, else a float, else a wider decimal.
    pub fn exact_type(self) -> Option<DataType> {
        let (digits, scale) = (self.whole_digits + self.fraction_digits, self.fraction_digits as i8);
        if digits <= DECIMAL128_MAX_PRECISION.into() {
            Some(DataType::Decimal128(digits.max(1) as u8, scale))
        } else if !self.beyond_float64 {
            Some(DataType::Float64)
        } else {
            (digits <= DECIMAL256_MAX_PRECISION.into()).then_some(DataType::Decimal256(digits as u8, scale))
        }
    }
}

/// The digits before and after the point, and the exponent.
fn parts(unsigned: &str) -> (&str, &str, i64) {
    let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    (whole, fraction, exponent.parse().unwrap_or(i32::MAX).into())
}

/// Whether the nearest float prints with the same digits.
fn survives_float(unsigned: &str) -> bool {
    let digits = |number: &str| {
        let (whole, fraction, _) = parts(number);
        [whole, fraction].concat().trim_matches('0').to_owned()
    };
    unsigned.parse::<f64>().is_ok_and(|float| digits(&format!("{float:e}")) == digits(unsigned))
}
