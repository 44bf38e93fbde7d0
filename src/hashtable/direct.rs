//! The index for numbers of small range: a bitmap of the keys, with rows in key order.
//!
//! A key's row is the number of keys below it. That takes two bits for each possible key where an
//! array of row numbers would take 32, so it stays in cache even when one key in ten is present.

use crate::key::{CHUNK, EncodedKeys};
use crate::memory::Block;
use crate::simd::VECTOR_SIZE;

/// The low half of a 64-bit cell is 32 bits of the bitmap. The high half counts the keys in all earlier cells.
pub(super) struct Direct {
    pub cells: Block,
    pub greatest: u64,
    /// Every key up to the greatest is present, so a key is its own row.
    pub is_full: bool,
}

impl Direct {
    pub fn cell_count(greatest: u64) -> usize {
        (greatest / 32) as usize + 1
    }

    /// Writes whether each key of a vector is present, and its row if so.
    #[inline(always)]
    pub fn find(&self, keys: &EncodedKeys, found: &mut [u8], rows: &mut [u32]) {
        let (next_vector, usable, keys) = (keys.hash_input(), keys.usable, keys.words());
        if self.is_full {
            found.copy_from_slice(usable);
            rows.iter_mut().zip(keys).for_each(|(row, &key)| *row = key.min(self.greatest) as u32);
            return (0..next_vector.chunks()).for_each(|chunk| next_vector.start_loading(chunk));
        }
        rows.iter_mut().zip(keys).for_each(|(cell, &key)| *cell = (key.min(self.greatest) / 32) as u32);
        // The bounds check keeps this from becoming a SIMD gather, which is slower.
        let (cells, mut bits) = (self.cells.values::<[u32; 2]>(), [0; VECTOR_SIZE]);
        for (chunk, (rows, bits)) in rows.chunks_mut(CHUNK).zip(bits.chunks_mut(CHUNK)).enumerate() {
            next_vector.start_loading(chunk);
            rows.iter_mut().zip(bits).for_each(|(row, bits)| [*bits, *row] = cells[*row as usize]);
        }
        for ((((row, &key), found), usable), bits) in
            rows.iter_mut().zip(keys).zip(found).zip(usable).zip(&bits)
        {
            let bit = 1 << (key as u32 % 32);
            *found = u8::from(bits & bit != 0) & usable;
            *row += (bits & (bit - 1)).count_ones();
        }
    }
}
