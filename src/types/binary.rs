//! Binary values and UUIDs as hexadecimal text.

use std::fmt::{self, Write};

use arrow_schema::Field;

pub(super) const UUID_BYTES: usize = 16;
/// The bytes in each of a UUID's groups, which dashes separate.
const UUID_GROUPS: [usize; 5] = [4, 2, 2, 2, 6];

pub(super) fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.uuid")
}

pub(super) fn write_uuid(mut bytes: &[u8], out: &mut impl Write) -> fmt::Result {
    for length in UUID_GROUPS {
        let (group, rest) = bytes.split_at(length);
        let number = group.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        write!(out, "{number:0digits$x}{}", if rest.is_empty() { "" } else { "-" }, digits = 2 * length)?;
        bytes = rest;
    }
    Ok(())
}

/// Appends the bytes that `text` stands for: pairs of hexadecimal digits in either case, or a UUID with its dashes.
pub(super) fn read_hex(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut read_pairs = |digits: &str| {
        let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
        for pair in pairs {
            let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
            out.push((high? << 4 | low?) as u8);
        }
        Some(())
    };
    if text.split('-').map(str::len).eq(UUID_GROUPS.map(|bytes| 2 * bytes)) {
        text.split('-').try_for_each(read_pairs)
    } else {
        read_pairs(text)
    }
}
