//! What it means for values of two types to be equal, and exact conversions between them.
#![allow(unused)]

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field};

use crate::{Result, Side};

/// Field metadata key. With the value `true` it marks text, such as a CSV column, that is read as
/// whatever kind of value it meets.
pub const UNTYPED: &str = "keyweld.untyped";

/// A key column in the type that it is compared in.
pub(crate) struct Conformed {
    /// Of exactly the key type. NULL just where the input is logically NULL. Floats have one zero and
    /// one NaN, at any depth. Text and binary may be in any of their offset and view forms at top level.
    pub values: ArrayRef,
    /// Rows that are not NULL but equal no value of the key type. Their `values` are arbitrary.
    pub misfits: Option<BooleanBuffer>,
}

/// The type in which a key of a table is compared: `build`'s own without dictionary or run-end encoding
/// at any depth, or one that suits `probe` if `build` is untyped text. Refuses union and map.
pub(crate) fn key_type(build: &Field, probe: Option<&Field>) -> Result<DataType> {
    todo!()
}

/// Refuses a pair that cannot be compared, naming both columns and both types.
pub(crate) fn check_comparable(left: &Field, right: &Field) -> Result<()> {
    todo!()
}

/// Converts `array`, a column `field` of `side`, exactly. No copy and O(1) if nothing needs to change.
/// Untyped text that does not parse is an error with a `BadValue`.
pub(crate) fn conform(array: &ArrayRef, field: &Field, side: Side, key_type: &DataType) -> Result<Conformed> {
    todo!()
}

/// The narrowest type that holds every value of both exactly (their own, if they agree), for a `full` join's key.
pub(crate) fn common_type(left: &Field, right: &Field) -> Option<DataType> {
    todo!()
}

/// `array` in a type that `common_type` gave for it.
pub(crate) fn widen(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    todo!()
}
