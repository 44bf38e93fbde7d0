//! Where each key column goes in the packed words.

use super::statistics::{Bounds, KeyStatistics};
use crate::array::{MAX_SHORT_WORDS, TextRef};

/// Some bits of a packed word. They hold a number minus the smallest one on the build side.
pub(super) struct BitField {
    pub column: usize,
    /// Which 8-byte word of the value it holds, or `None` for the bit that says whether the value is NULL.
    pub source_word: Option<usize>,
    pub min: i64,
    pub range: u64,
    pub word: usize,
    pub shift: u32,
}

/// Whole words that hold a short text.
pub(super) struct InlineText {
    pub column: usize,
    pub first_word: usize,
    pub words: usize,
}

/// How keys are packed and hashed. In a row, a key is its stored words and then a [`TextRef`] for each long text.
pub(crate) struct KeyLayout {
    /// Within a word, the bits that are not shifted come first.
    pub(super) bits: Vec<BitField>,
    pub(super) short: Vec<InlineText>,
    /// The text columns that stay where they are, and are hashed with xxh3.
    pub(super) long: Vec<usize>,
    pub(super) words: usize,
    pub(super) seed: u64,
    /// For tests: keys that are not their own hash all get the same one.
    pub(super) constant_hash: bool,
}

impl KeyLayout {
    /// `has_room` lets text take more room in a row than the [`TextRef`] that would stand for it.
    pub fn new(statistics: &KeyStatistics, has_room: bool, seed: u64, constant_hash: bool) -> Self {
        let max_short_words = if has_room { MAX_SHORT_WORDS } else { size_of::<TextRef>() / 8 };
        let (mut bits, mut short, mut long) = (Vec::new(), Vec::new(), Vec::new());
        let mut bits_used: Vec<u32> = Vec::new();
        for (column, statistics) in statistics.0.iter().enumerate() {
            let is_null = Bounds { min: 0, max: statistics.has_equal_nulls.into() };
            let source_words =
                statistics.words.iter().enumerate().map(|(source_word, bounds)| (Some(source_word), *bounds));
            for (source_word, bounds) in source_words.chain([(None, is_null)]) {
                // Even a constant takes a bit, so that it has a place that no shift overruns.
                let needed = u64::BITS - (bounds.range() | 1).leading_zeros();
                if source_word.is_none() && !statistics.has_equal_nulls {
                    continue;
                }
                let word =
                    bits_used.iter().position(|used| used + needed <= u64::BITS).unwrap_or_else(|| {
                        bits_used.push(0);
                        bits_used.len() - 1
                    });
                bits.push(BitField {
                    column,
                    source_word,
                    min: bounds.min,
                    range: bounds.range(),
                    word,
                    shift: bits_used[word],
                });
                bits_used[word] += needed;
            }
            match statistics.text.map(|text| text.short_words(max_short_words)) {
                Some(Some(words)) => {
                    short.push(InlineText { column, first_word: bits_used.len(), words });
                    bits_used.extend(std::iter::repeat_n(u64::BITS, words));
                }
                Some(None) => long.push(column),
                None => {}
            }
        }
        Self { bits, short, long, words: bits_used.len(), seed, constant_hash }
    }

    /// The layout for buckets. Unlike a direct index they need no small numbers, so a lone number keeps its
    /// full width, and is hashed straight from its Arrow buffer.
    pub fn for_hashing(mut self) -> Self {
        if let [only] = &mut self.bits[..] {
            only.range = u64::MAX;
        }
        self
    }

    /// Whether a key is one word, so that its hash, which is one to one, can stand for it.
    pub fn is_exact(&self) -> bool {
        self.words <= 1 && self.long.is_empty()
    }

    /// Whether every key has the hash zero.
    pub(super) fn has_constant_hash(&self) -> bool {
        self.constant_hash && !self.is_exact()
    }

    /// The words in a row. The last is left out: where all else is equal, equal hashes show that it is too.
    pub(super) fn stored_words(&self) -> usize {
        if self.has_constant_hash() { self.words } else { self.words.saturating_sub(1) }
    }

    pub fn has_long_texts(&self) -> bool {
        !self.long.is_empty()
    }

    /// The greatest word, for keys that are one word of small numbers.
    pub fn greatest_word(&self) -> Option<u64> {
        let greatest = || self.bits.iter().map(|bits| bits.range << bits.shift).sum();
        (self.words == 1 && self.is_exact() && self.short.is_empty()).then(greatest)
    }

    /// The bytes that a key takes at the start of a row.
    pub fn row_bytes(&self) -> usize {
        8 * self.stored_words() + size_of::<TextRef>() * self.long.len()
    }

    pub fn name(&self) -> &'static str {
        match (self.is_exact(), self.long.is_empty()) {
            (true, _) => "word",
            (false, true) => "packed",
            (false, false) => "bytes",
        }
    }

    /// The offset in a row of each long text.
    pub(super) fn long_offsets(&self) -> impl Iterator<Item = usize> + use<> {
        (8 * self.stored_words()..).step_by(size_of::<TextRef>()).take(self.long.len())
    }

    /// Orders the keys of two rows with one hash in some way that puts equal ones together.
    ///
    /// # Safety
    /// Both rows must hold keys that [`EncodedKeys::store`](super::EncodedKeys::store) wrote, whose batches still live.
    pub unsafe fn compare_rows(&self, a: &[u8], b: &[u8]) -> std::cmp::Ordering {
        // SAFETY: the caller vouches for the rows.
        let text = |row, offset| unsafe { crate::array::read::<TextRef>(row, offset).bytes() };
        let words = a[..8 * self.stored_words()].cmp(&b[..8 * self.stored_words()]);
        self.long_offsets()
            .fold(words, |order, offset| order.then_with(|| text(a, offset).cmp(text(b, offset))))
    }
}
