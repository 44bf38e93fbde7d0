//! Packs and hashes the keys of one stage.

use std::ops::Range;

use bumpalo::Bump;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::columns::{KeyColumn, KeyTypes, Keys, Values};
use super::layout::{Bits, KeyLayout};
use super::profile::{KeyProfile, load_limb};
use crate::raw::{FarText, Picked, PickedMut, Text, expand_bits, pack_short, read};
use crate::simd::{Flags, Level, STAGE, vectorized, with_const};

/// One line longer than a stage, so that a row's words do not all fall into one cache set.
#[derive(Clone)]
#[repr(align(64))]
struct Words([u64; STAGE + 8]);

/// Room for the keys of one stage.
pub(crate) struct KeyScratch {
    words: Vec<Words>,
    limbs: Box<Words>,
    present: Flags,
    usable: Flags,
    /// Holds the slices of each long key's bytes, and is reset for each stage.
    long: Bump,
}

impl Default for KeyScratch {
    fn default() -> Self {
        let limbs = Box::new(Words([0; _]));
        Self { words: Vec::new(), limbs, present: [0; STAGE], usable: [0; STAGE], long: Bump::new() }
    }
}

/// The keys of one stage.
pub(crate) struct Encoded<'a> {
    layout: &'a KeyLayout,
    words: &'a [Words],
    long: &'a [&'a [&'a [u8]]],
    /// Clear where a key can match nothing. Its words are then arbitrary.
    pub usable: &'a [u8],
}

impl KeyLayout {
    /// Packs the keys of at most a stage of `rows`.
    #[inline(never)]
    pub fn encode<'a>(
        &'a self,
        level: Level,
        keys: &'a Keys,
        rows: Range<usize>,
        scratch: &'a mut KeyScratch,
    ) -> Encoded<'a> {
        vectorized!(level, _ => self.pack(keys, rows, scratch))
    }

    #[inline(always)]
    fn pack<'a>(&'a self, keys: &'a Keys, rows: Range<usize>, scratch: &'a mut KeyScratch) -> Encoded<'a> {
        let KeyScratch { words, limbs, present, usable, long } = scratch;
        let (usable, present) = (&mut usable[..rows.len()], &mut present[..rows.len()]);
        if words.len() < self.words {
            words.resize(self.words, Words([0; _]));
        }
        match &keys.usable {
            Some(bits) => expand_bits(bits.inner(), rows.start, usable),
            None => usable.fill(1),
        }
        for (index, column) in keys.columns.iter().enumerate() {
            let present = column.equal_nulls.as_ref().map(|nulls| {
                expand_bits(nulls.inner(), rows.start, present);
                &*present
            });
            let mut places = self.bits.iter().filter(|bits| bits.column == index);
            let mut has_null_bit = false;
            for bits in &mut places {
                has_null_bit |= bits.limb.is_none();
                let word = &mut words[bits.word].0[..rows.len()];
                if bits.shift == 0 {
                    load_bits(bits, column, rows.clone(), present, word, usable);
                } else {
                    let limbs = &mut limbs.0[..rows.len()];
                    load_bits(bits, column, rows.clone(), present, limbs, usable);
                    word.iter_mut().zip(&*limbs).for_each(|(word, limb)| *word |= limb << bits.shift);
                }
            }
            if let (Some(present), false) = (present, has_null_bit) {
                usable.iter_mut().zip(present).for_each(|(usable, present)| *usable &= present);
            }
            if let Some(short) = self.short.iter().find(|short| short.column == index) {
                let words = &mut words[short.first_word..][..short.words];
                load_short(text_of(column), rows.clone(), words);
                present
                    .into_iter()
                    .for_each(|present| words.iter_mut().for_each(|word| clear_absent(&mut word.0, present)));
            }
        }
        long.reset();
        let long = &*long;
        let texts = self.long.iter().map(|&column| load_long(&keys.columns[column], rows.clone(), long));
        Encoded { layout: self, words: &words[..self.words], long: long.alloc_slice_fill_iter(texts), usable }
    }
}

fn text_of(column: &KeyColumn) -> &Text {
    match &column.values {
        Values::Text(text) => text,
        Values::Fixed(_) => unreachable!("both sides' keys have the table's types"),
    }
}

/// Loads numbers less the smallest of the build side. One outside its range can match nothing.
#[inline(always)]
fn load_bits(
    bits: &Bits,
    column: &KeyColumn,
    rows: Range<usize>,
    present: Option<&[u8]>,
    out: &mut [u64],
    usable: &mut [u8],
) {
    match (bits.limb, &column.values, present) {
        (Some(limb), Values::Fixed(fixed), _) => load_limb(fixed, limb, rows, out),
        (_, _, Some(present)) => {
            return out.iter_mut().zip(present).for_each(|(out, present)| *out = (present ^ 1).into());
        }
        (_, _, None) => return out.fill(0),
    }
    let min = if bits.range == u64::MAX { 0 } else { bits.min as u64 };
    if let Some(present) = present {
        out.iter_mut().zip(present).for_each(|(out, &present)| *out = if present == 0 { min } else { *out });
    }
    if bits.range != u64::MAX {
        for (out, usable) in out.iter_mut().zip(usable) {
            *out = out.wrapping_sub(min);
            *usable &= u8::from(*out <= bits.range);
        }
    }
}

#[inline(always)]
fn clear_absent(words: &mut [u64], present: &[u8]) {
    words.iter_mut().zip(present).for_each(|(word, &present)| *word *= u64::from(present));
}

/// Scalar work that would gain nothing from a copy for each instruction set.
#[inline(never)]
fn load_short(text: &Text, rows: Range<usize>, out: &mut [Words]) {
    with_const!(WORDS = out.len(); 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 => text.for_each(rows, #[inline(always)] |at, bytes, len| {
        for (out, word) in out.iter_mut().zip(pack_short::<WORDS>(bytes, len)) {
            out.0[at % STAGE] = word;
        }
    }));
}

#[inline(never)]
fn load_long<'a>(column: &'a KeyColumn, rows: Range<usize>, arena: &'a Bump) -> &'a [&'a [u8]] {
    let texts = arena.alloc_slice_fill_copy::<&[u8]>(rows.len(), &[]);
    text_of(column).for_each(rows.clone(), |at, bytes, len| texts[at] = &bytes[..len]);
    if let Some(nulls) = &column.equal_nulls {
        texts.iter_mut().zip(rows).filter(|(_, row)| nulls.is_null(*row)).for_each(|(text, _)| *text = &[]);
    }
    texts
}

/// One to one, and every bit of the result depends on every bit of the word.
#[inline(always)]
fn mix(word: u64) -> u64 {
    let word = stir(word);
    stir(word.wrapping_mul(0xd6e8_feb8_6659_fd93))
}

#[inline(always)]
fn stir(word: u64) -> u64 {
    word ^ (word >> 32)
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

impl Encoded<'_> {
    /// The keys themselves, where a key is one word.
    pub fn words(&self) -> &[u64] {
        &self.words[0].0[..self.usable.len()]
    }

    #[inline(always)]
    pub fn hash(&self, out: &mut [u64]) {
        let (out, seed) = (&mut out[..self.usable.len()], self.layout.seed);
        let absorb = |hash: u64, word: u64| mix((hash ^ word).wrapping_mul(GOLDEN));
        match self.words.first() {
            Some(first) => out.iter_mut().zip(&first.0).for_each(|(out, &word)| *out = absorb(seed, word)),
            None => out.fill(seed),
        }
        for words in self.words.iter().skip(1) {
            out.iter_mut().zip(&words.0).for_each(|(out, &word)| *out = absorb(*out, word));
        }
        for texts in self.long {
            hash_long(texts, out);
        }
        if self.layout.constant_hash && !self.layout.is_exact() {
            out.fill(0);
        }
    }

    /// Writes the keys to the start of their rows, unless their hashes stand for them.
    #[inline(always)]
    pub fn store(&self, rows: &mut PickedMut) {
        if self.layout.is_exact() {
            return;
        }
        for (index, words) in self.words.iter().enumerate() {
            rows.fill(8 * index, words.0.iter().copied());
        }
        for (offset, texts) in self.layout.long_offsets().zip(self.long) {
            rows.fill(offset, texts.iter().map(|text| FarText::to(text)));
        }
    }

    /// Whether the packed words of key `at` are those in `row`.
    #[inline(always)]
    pub fn words_equal(&self, at: usize, row: &[u8]) -> bool {
        let stored = row[..8 * self.words.len()].as_chunks().0;
        let differences = self
            .words
            .iter()
            .zip(stored)
            .map(|(words, stored)| words.0[at % STAGE] ^ u64::from_ne_bytes(*stored));
        differences.fold(0, |all, difference| all | difference) == 0
    }

    /// Sets `equal[at]` to [`words_equal`](Self::words_equal) for each of `listed` and its row.
    #[inline(never)]
    pub fn compare_words(&self, listed: &[u32], rows: Picked, ahead: usize, equal: &mut Flags) {
        let pairs = listed.iter().map(|&at| at as usize % STAGE).zip(rows.iter_ahead(ahead));
        match self.words.len() {
            0 | 9.. => pairs.for_each(|(at, row)| equal[at] = self.words_equal(at, row).into()),
            // With a constant count the compare is unrolled, and has no branch.
            few => with_const!(WORDS = few; 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 => {
                let few = Self { words: &self.words[..WORDS], ..*self };
                for (at, row) in pairs {
                    equal[at] = few.words_equal(at, row).into();
                }
            }),
        }
    }

    pub fn has_long_texts(&self) -> bool {
        !self.long.is_empty()
    }

    #[inline(always)]
    pub fn prefetch_long_texts(&self, row: &[u8]) {
        self.layout.long_offsets().for_each(|offset| read::<FarText>(row, offset).prefetch());
    }

    /// Whether the long texts of key `at` are those in `row`.
    ///
    /// # Safety
    /// `row` must hold a key that [`store`](Self::store) wrote, whose batch still lives.
    #[inline(always)]
    pub unsafe fn long_texts_equal(&self, at: usize, row: &[u8]) -> bool {
        // SAFETY: the caller vouches for the row.
        let stored = |offset| unsafe { read::<FarText>(row, offset).bytes() };
        self.layout.long_offsets().zip(self.long).all(|(offset, texts)| stored(offset) == texts[at])
    }
}

#[inline(never)]
fn hash_long(texts: &[&[u8]], hashes: &mut [u64]) {
    hashes.iter_mut().zip(texts).for_each(|(hash, text)| *hash = xxh3_64_with_seed(text, *hash));
}

/// It is given the first row of a stage, its hashes, and which of its keys can match.
type VisitHashes<'a> = dyn FnMut(usize, &[u64], &[u8]) + 'a;

/// Calls `visit` for each stage of `keys`.
/// These hashes depend on the types and the seed alone, and not on what the build side holds.
pub(crate) fn hash_rows(level: Level, types: &KeyTypes, keys: &Keys, seed: u64, visit: &mut VisitHashes) {
    let layout = KeyLayout::new(&KeyProfile::universal(types), false, seed, false);
    let (mut scratch, mut hashes) = (KeyScratch::default(), [0; STAGE]);
    vectorized!(level, _ => for first in (0..keys.rows).step_by(STAGE) {
        let encoded = layout.encode(level, keys, first..keys.rows.min(first + STAGE), &mut scratch);
        encoded.hash(&mut hashes);
        visit(first, &hashes[..encoded.usable.len()], encoded.usable);
    });
}
