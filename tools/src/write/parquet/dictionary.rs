//! Dictionary encoding, which gives up early on a column with too many distinct values.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// After this many values it is known whether nearly all differ.
const SAMPLE_VALUES: usize = 8192;
const MAX_ENTRIES: usize = u16::MAX as usize - 1;
const MAX_SLOTS: usize = 1 << 17;

/// The distinct values, and each value's place among them.
pub struct Dictionary<T> {
    pub entries: Vec<T>,
    pub codes: Vec<u16>,
}

/// An open-addressing table of codes.
pub struct DictionaryEncoder<T> {
    dictionary: Dictionary<T>,
    /// A code plus one, or zero in an empty slot.
    slots: Vec<u16>,
    max_entries: usize,
    /// Random, so that no file can be made to collide.
    seed: u64,
}

pub trait DictionaryEntry: Copy + PartialEq {
    /// The table uses the high bits of the hash.
    fn hash(self, seed: u64) -> u64;
}

impl DictionaryEntry for i64 {
    #[inline(always)]
    fn hash(self, seed: u64) -> u64 {
        // The golden ratio spreads neighbouring numbers, the usual case, with no collision at all.
        (self as u64 ^ (seed & !0xffff_ffff)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl DictionaryEntry for &[u8] {
    #[inline(always)]
    fn hash(self, seed: u64) -> u64 {
        xxh3_64_with_seed(self, seed)
    }
}

impl<T: DictionaryEntry> DictionaryEncoder<T> {
    /// For `values` values, of which each distinct one must appear `min_repeats` times on average.
    pub fn new(values: usize, min_repeats: usize) -> Self {
        let max_entries = (values / min_repeats).min(MAX_ENTRIES);
        let slots = vec![0; (4 * max_entries).next_power_of_two().clamp(2, MAX_SLOTS)];
        let dictionary = Dictionary { entries: Vec::new(), codes: Vec::with_capacity(values) };
        Self { dictionary, slots, max_entries, seed: fastrand::u64(..) }
    }

    /// The code of `value`, or `None` if there are too many distinct values.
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
        if entries.len() == self.max_entries
            || (entries.len() == SAMPLE_VALUES && codes.len() < SAMPLE_VALUES + SAMPLE_VALUES / 8)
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
