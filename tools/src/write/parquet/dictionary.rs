//! Numbers the distinct values of a column, and gives up early where they are too many to pay.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// After this many values it is known whether nearly all differ.
const SAMPLE: usize = 8192;
const MOST_ENTRIES: usize = u16::MAX as usize - 1;
const MOST_SLOTS: usize = 1 << 17;

/// The distinct values, and each value's place among them.
pub struct Dictionary<T> {
    pub entries: Vec<T>,
    pub codes: Vec<u16>,
}

/// An open-addressing table of codes.
pub struct Coder<T> {
    dictionary: Dictionary<T>,
    /// A code plus one, or zero.
    slots: Vec<u16>,
    most_entries: usize,
    /// Random, so that no file can be made to collide.
    seed: u64,
}

pub trait Entry: Copy + PartialEq {
    /// Its high bits are used.
    fn hash(self, seed: u64) -> u64;
}

impl Entry for i64 {
    #[inline(always)]
    fn hash(self, seed: u64) -> u64 {
        // The golden ratio spreads neighbouring numbers, the usual case, with no collision at all.
        (self as u64 ^ (seed & !0xffff_ffff)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Entry for &[u8] {
    #[inline(always)]
    fn hash(self, seed: u64) -> u64 {
        xxh3_64_with_seed(self, seed)
    }
}

impl<T: Entry> Coder<T> {
    /// For `values` values, of which each distinct one must appear `least_repeats` times on average.
    pub fn new(values: usize, least_repeats: usize) -> Self {
        let most_entries = (values / least_repeats).min(MOST_ENTRIES);
        let slots = vec![0; (4 * most_entries).next_power_of_two().clamp(2, MOST_SLOTS)];
        let dictionary = Dictionary { entries: Vec::new(), codes: Vec::with_capacity(values) };
        Self { dictionary, slots, most_entries, seed: fastrand::u64(..) }
    }

    /// The code of `value`, or `None` once a dictionary no longer pays.
    #[inline(always)]
    pub fn code_of(&mut self, value: T) -> Option<u16> {
        let mask = self.slots.len() - 1;
        let mut slot = (value.hash(self.seed) >> mask.leading_zeros()) as usize;
        loop {
            match self.slots[slot].checked_sub(1) {
                Some(code) if self.dictionary.entries[usize::from(code)] == value => return Some(code),
                Some(_) => slot = (slot + 1) & mask,
                None => return self.insert(slot, value),
            }
        }
    }

    fn insert(&mut self, slot: usize, value: T) -> Option<u16> {
        let Dictionary { entries, codes } = &mut self.dictionary;
        if entries.len() == self.most_entries
            || (entries.len() == SAMPLE && codes.len() < SAMPLE + SAMPLE / 8)
        {
            return None;
        }
        entries.push(value);
        self.slots[slot] = entries.len() as u16;
        Some(self.slots[slot] - 1)
    }

    #[inline(always)]
    pub fn push(&mut self, code: u16) {
        self.dictionary.codes.push(code);
    }

    pub fn finish(self) -> Dictionary<T> {
        self.dictionary
    }
}
