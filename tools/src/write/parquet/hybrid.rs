//! Parquet's hybrid of run-length encoding and bit-packing, for dictionary codes and definition levels.

const GROUP: usize = 8;
/// A shorter run saves less than the two headers that it costs.
const MIN_RUN: usize = 32;
/// So that the header of packed groups takes one byte.
const MAX_GROUPS: usize = 63;

/// Appends `values`, each of which fits in `width` bits.
pub fn encode(mut values: &[u16], width: usize, out: &mut Vec<u8>) {
    out.reserve(values.len() * width / 8 + values.len() / GROUP / MAX_GROUPS + 32);
    while let Some(&first) = values.first() {
        if starts_run(values) {
            let run = values.iter().position(|&value| value != first).unwrap_or(values.len());
            add_varint(run << 1, out);
            out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8)]);
            values = &values[run..];
            continue;
        }
        let (header, mut groups) = (out.len(), 0);
        out.push(0);
        while groups < MAX_GROUPS && !values.is_empty() && !starts_run(values) {
            let group = values
                .first_chunk()
                .copied()
                .unwrap_or_else(|| std::array::from_fn(|at| values.get(at).copied().unwrap_or(0)));
            pack(group, width, out);
            values = values.get(GROUP..).unwrap_or_default();
            groups += 1;
        }
        out[header] = (groups << 1 | 1) as u8;
    }
}

#[inline(always)]
fn starts_run(values: &[u16]) -> bool {
    values
        .first_chunk::<MIN_RUN>()
        .is_some_and(|run| run.iter().fold(0, |any, value| any | (value ^ run[0])) == 0)
}

#[inline(always)]
fn pack(group: [u16; GROUP], width: usize, out: &mut Vec<u8>) {
    let half = |four: &[u16]| four.iter().rev().fold(0, |bits, &value| bits << width | u64::from(value));
    let bits = u128::from(half(&group[..4])) | u128::from(half(&group[4..])) << (4 * width);
    crate::cells::append::<16>(out, &bits.to_le_bytes(), 0..width);
}

fn add_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
