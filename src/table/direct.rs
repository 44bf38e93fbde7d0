//! The index for numbers of small range: a bitmap of the keys, with rows in key order.
//!
//! A key's row is the number of keys below it. That takes two bits for each possible key where an
//! array of row numbers would take 32, so it stays in cache even when one key in ten is present.

use crate::memory::Block;

/// Each cell has 32 bits of the bitmap, under the number of keys in all earlier cells.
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

    /// Writes whether each key is present, and its row if so.
    #[inline(always)]
    pub fn find(&self, keys: &[u64], usable: &[u8], found: &mut [u8], rows: &mut [u64]) {
        if self.is_full {
            found.copy_from_slice(usable);
            rows.iter_mut().zip(keys).for_each(|(row, &key)| *row = key.min(self.greatest));
            return;
        }
        let cells = self.cells.values::<u64>();
        let Some(last) = cells.len().checked_sub(1) else { return };
        rows.iter_mut().zip(keys).for_each(|(cell, &key)| *cell = cells[last.min((key / 32) as usize)]);
        for (((cell, &key), found), usable) in rows.iter_mut().zip(keys).zip(found).zip(usable) {
            let bit = 1 << (key % 32);
            *found = u8::from(*cell & bit != 0) & usable;
            *cell = (*cell >> 32) + u64::from((*cell & (bit - 1)).count_ones());
        }
    }
}
