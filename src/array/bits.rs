//! Bitmaps to and from lists of rows and flag bytes.

use arrow_buffer::BooleanBuffer;

/// The bits at `rows`.
pub(crate) fn gather_bits(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(rows.len(), |at| bits.value(rows[at] as usize))
}

/// Writes the bits from `first` on to `flags`, a byte each.
#[inline(always)]
pub(crate) fn expand_bits(bits: &BooleanBuffer, first: usize, flags: &mut [u8]) {
    let words =
        arrow_buffer::bit_chunk_iterator::BitChunks::new(bits.values(), bits.offset() + first, flags.len());
    for (word, flags) in words.iter_padded().zip(flags.chunks_mut(64)) {
        match flags.first_chunk_mut() {
            Some(whole) => *whole = spread_bits(word),
            None => flags.copy_from_slice(&spread_bits(word)[..flags.len()]),
        }
    }
}

/// A flag for each bit, the lowest first.
#[inline(always)]
pub(crate) fn spread_bits(word: u64) -> [u8; 64] {
    // Each byte of the product keeps one of eight bits, which the addition carries to its top.
    let spread = |bits: u8| {
        let kept = (u64::from(bits) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        ((kept + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & 0x0101_0101_0101_0101).to_le_bytes()
    };
    bytemuck::cast(word.to_le_bytes().map(spread))
}
