//! Parsers of the flags' values.

use anyhow::{Context, Result, anyhow, bail};
use arrow_schema::{DataType, TimeUnit};
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use encoding_rs::Encoding;
use serde::de::DeserializeOwned;

use crate::plan::ColumnType;

/// The items of one flag.
#[derive(Clone, Debug)]
pub struct List<T>(Vec<T>);

/// The items of a flag that may be given several times.
pub fn items<T: Clone>(lists: &[List<T>]) -> Vec<T> {
    lists.iter().flat_map(|list| list.0.clone()).collect()
}

/// Splits at the commas outside parentheses and double quotes, and takes the quotes off.
pub fn names(text: &str) -> Result<List<String>> {
    let (mut depth, mut is_quoted) = (0u32, false);
    let separates = |letter| {
        match letter {
            '"' => is_quoted = !is_quoted,
            '(' if !is_quoted => depth += 1,
            ')' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == ',' && depth == 0 && !is_quoted
    };
    Ok(List(text.split_terminator(separates).map(unquoted).collect()))
}

fn unquoted(name: &str) -> String {
    let inner = name.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.map_or_else(|| name.into(), |inner| inner.replace("\"\"", "\""))
}

pub fn column_types(text: &str) -> Result<List<ColumnType>> {
    let entry = |entry: &String| {
        let (column, name) = entry.rsplit_once('=').context("write it as COLUMN=TYPE")?;
        Ok(ColumnType {
            column: unquoted(column),
            data_type: data_type(&name.to_lowercase().replace(' ', ""))?,
        })
    };
    Ok(List(names(text)?.0.iter().map(entry).collect::<Result<_>>()?))
}

fn data_type(name: &str) -> Result<DataType> {
    let (name, details) = name.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((name, ""));
    let unit = match details {
        "s" => Some(TimeUnit::Second),
        "ms" => Some(TimeUnit::Millisecond),
        "us" | "" => Some(TimeUnit::Microsecond),
        "ns" => Some(TimeUnit::Nanosecond),
        _ => None,
    };
    Ok(match (name, details, unit) {
        ("text" | "string" | "utf8", "", _) => DataType::Utf8,
        ("bool" | "boolean", "", _) => DataType::Boolean,
        ("int8", "", _) => DataType::Int8,
        ("int16", "", _) => DataType::Int16,
        ("int32", "", _) => DataType::Int32,
        ("int64" | "int", "", _) => DataType::Int64,
        ("uint8", "", _) => DataType::UInt8,
        ("uint16", "", _) => DataType::UInt16,
        ("uint32", "", _) => DataType::UInt32,
        ("uint64", "", _) => DataType::UInt64,
        ("float32", "", _) => DataType::Float32,
        ("float64" | "float" | "double", "", _) => DataType::Float64,
        ("date" | "date32", "", _) => DataType::Date32,
        ("time", "", _) => DataType::Time64(TimeUnit::Microsecond),
        ("timestamp", _, Some(unit)) => DataType::Timestamp(unit, None),
        ("timestamptz", _, Some(unit)) => DataType::Timestamp(unit, Some("UTC".into())),
        ("decimal", ..) => {
            match details.split_once(',').map(|(digits, scale)| (digits.parse(), scale.parse::<u8>())) {
                Some((Ok(digits @ 1..=38), Ok(scale))) if scale <= digits => {
                    DataType::Decimal128(digits, scale as i8)
                }
                Some((Ok(digits @ 39..=76), Ok(scale))) if scale <= digits => {
                    DataType::Decimal256(digits, scale as i8)
                }
                _ => bail!(
                    "write a decimal as decimal(DIGITS,PLACES), such as decimal(12,2), with at most 76 digits"
                ),
            }
        }
        _ => bail!(
            "the types are text, bool, int8 to int64, uint8 to uint64, float32, float64, decimal(12,2), date, \
             time, timestamp and timestamptz"
        ),
    })
}

pub fn size(text: &str) -> Result<u64> {
    text.parse::<ByteSize>().map(|size| size.as_u64()).map_err(|_| anyhow!("write a size such as 256MiB"))
}

pub fn encoding(label: &str) -> Result<&'static Encoding> {
    let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    known(label)
        .or_else(|| known(&label.replace(['-', '_'], "")))
        .context("name an encoding such as windows-1252, latin1, utf-16le or shift_jis")
}

pub fn separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(byte),
        _ => bail!("give one ASCII character other than a quote, or `tab`"),
    }
}

pub fn share(text: &str) -> Result<f64> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).context("give a number from 0 to 1")
}

/// One of `words`, as the library's value of that name.
pub fn one_of<T>(words: impl IntoIterator<Item = &'static str>) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}
