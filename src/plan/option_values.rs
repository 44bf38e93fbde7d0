//! The forms in which people write option values.

use bytesize::ByteSize;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use serde_json::Value;

use crate::Side;

/// A list, or its one item.
pub fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(optional_list(from)?.unwrap_or_default())
}

pub fn optional_list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Option<Vec<T>>, D::Error> {
    let items = match Value::deserialize(from)? {
        many @ (Value::Array(_) | Value::Null) => many,
        one => Value::Array(vec![one]),
    };
    serde_json::from_value(items).map_err(Error::custom)
}

/// Bytes, or text such as `256MiB`.
pub fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => match text.parse::<ByteSize>() {
            Ok(size) => Ok(Some(size.as_u64())),
            Err(_) => Err(Error::custom(format!("{text:?} is not a size such as \"256MiB\""))),
        },
        other => serde_json::from_value(other).map_err(Error::custom),
    }
}

pub fn side_or_auto<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Side>, D::Error> {
    match Option::<String>::deserialize(from)?.as_deref() {
        None | Some("auto") => Ok(None),
        Some("left") => Ok(Some(Side::Left)),
        Some("right") => Ok(Some(Side::Right)),
        Some(other) => Err(Error::unknown_variant(other, &["auto", "left", "right"])),
    }
}
