//! Packs the keys of one vector into words.

use std::ops::Range;

use bumpalo::Bump;
use fearless_simd::prelude::*;
use fearless_simd::u64x8;

use super::columns::{KeyColumn, KeyTypes, KeyValues, Keys};
use super::encoded::{EncodedKeys, WordVector};
use super::hash::{CHUNK, NextKeys, absorb};
use super::layout::{BitField, KeyLayout};
use super::statistics::{KeyStatistics, load_word};
use crate::array::{Text, expand_bits};
use crate::simd::{Flags, Level, VECTOR_SIZE, vectorized, with_const};

/// Prefetching more buffers for the next vector would push this one's out of the cache.
const MAX_PREFETCHED_BUFFERS: usize = 8;

/// Room for the keys of one vector.
pub(crate) struct KeyScratch {
    words: Vec<WordVector>,
    temporary: Box<WordVector>,
    present: Flags,
    usable: Flags,
    next_keys: Vec<NextKeys>,
    /// Holds the slices of each long key's bytes, and is reset for each vector.
    long: Bump,
}

impl Default for KeyScratch {
    fn default() -> Self {
        let temporary = Box::new(WordVector([0; _]));
        Self {
            words: Vec::new(),
            temporary,
            present: [0; VECTOR_SIZE],
            usable: [0; VECTOR_SIZE],
            next_keys: Vec::new(),
            long: Bump::new(),
        }
    }
}

impl KeyLayout {
    /// Packs the keys of at most a vector of `rows`.
    #[inline(never)]
    pub fn encode<'a>(
        &'a self,
        level: Level,
        keys: &'a Keys,
        rows: Range<usize>,
        scratch: &'a mut KeyScratch,
    ) -> EncodedKeys<'a> {
        vectorized!(level, simd => self.pack(simd, keys, rows, scratch))
    }

    #[inline(always)]
    fn pack<'a, S: Simd>(
        &'a self,
        simd: S,
        keys: &'a Keys,
        rows: Range<usize>,
        scratch: &'a mut KeyScratch,
    ) -> EncodedKeys<'a> {
        let KeyScratch { words, temporary, present, usable, next_keys, long } = scratch;
        next_keys.clear();
        next_keys.extend(
            keys.columns
                .iter()
                .flat_map(|column| column.values.next_keys(rows.clone()))
                .take(MAX_PREFETCHED_BUFFERS),
        );
        let (usable, present) = (&mut usable[..rows.len()], &mut present[..rows.len()]);
        if words.len() < self.words {
            words.resize(self.words, WordVector([0; _]));
        }
        match &keys.usable {
            Some(bits) => expand_bits(bits.inner(), rows.start, usable),
            None => usable.fill(1),
        }
        if let Some(folded) = self.in_place(keys, rows.clone()) {
            return EncodedKeys { layout: self, words: &[], long: &[], folded, next_keys, usable };
        }
        for (index, column) in keys.columns.iter().enumerate() {
            let present = column.equal_nulls.as_ref().map(|nulls| {
                expand_bits(nulls.inner(), rows.start, present);
                &*present
            });
            let mut places = self.bits.iter().filter(|bits| bits.column == index);
            let mut has_null_bit = false;
            for bits in &mut places {
                has_null_bit |= bits.source_word.is_none();
                let word = &mut words[bits.word].0[..rows.len()];
                if bits.shift == 0 {
                    load_bits(bits, column, rows.clone(), present, word, usable);
                } else {
                    let temporary = &mut temporary.0[..rows.len()];
                    load_bits(bits, column, rows.clone(), present, temporary, usable);
                    word.iter_mut().zip(&*temporary).for_each(|(word, field)| *word |= field << bits.shift);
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
        let (words, long) = (&words[..self.words], &*long.alloc_slice_fill_iter(texts));
        let folded = self.fold(simd, words, long, &mut temporary.0[..rows.len().next_multiple_of(CHUNK)]);
        EncodedKeys { layout: self, words: &words[..self.stored_words()], long, folded, next_keys, usable }
    }

    /// The keys straight from their Arrow buffer, if that holds whole chunks of the very words.
    #[inline(always)]
    fn in_place<'a>(&self, keys: &'a Keys, rows: Range<usize>) -> Option<&'a [u64]> {
        let ([BitField { range: u64::MAX, .. }], [column]) = (&self.bits[..], &keys.columns[..]) else {
            return None;
        };
        let KeyColumn { values: KeyValues::Fixed(fixed), equal_nulls: None } = column else { return None };
        let is_whole = fixed.width == 8 && rows.len().is_multiple_of(CHUNK);
        bytemuck::try_cast_slice(&fixed.bytes).ok().filter(|_| is_whole).map(|words| &words[rows])
    }

    /// Hashes all but the last word of each key, and adds that one in.
    #[inline(always)]
    fn fold<'a, S: Simd>(
        &self,
        simd: S,
        words: &'a [WordVector],
        long: &[&[&[u8]]],
        out: &'a mut [u64],
    ) -> &'a [u64] {
        if let ([only], []) = (words, long) {
            return &only.0[..out.len()];
        }
        out.fill(self.seed);
        if self.has_constant_hash() {
            return out;
        }
        long.iter().for_each(|texts| super::long::absorb_all(texts, out));
        if let Some((last, others)) = words.split_last() {
            for words in others {
                for (out, words) in out.as_chunks_mut().0.iter_mut().zip(words.0.as_chunks().0) {
                    *out =
                        absorb(u64x8::load_array_ref(simd, out), u64x8::load_array_ref(simd, words)).into();
                }
            }
            out.iter_mut().zip(&last.0).for_each(|(out, &word)| *out ^= word);
        }
        out
    }
}

fn text_of(column: &KeyColumn) -> &Text {
    match &column.values {
        KeyValues::Text(text) => text,
        KeyValues::Fixed(_) => unreachable!("both sides' keys have the table's types"),
    }
}

/// Loads numbers minus the build side's smallest. One outside that side's range can match nothing.
#[inline(always)]
fn load_bits(
    bits: &BitField,
    column: &KeyColumn,
    rows: Range<usize>,
    present: Option<&[u8]>,
    out: &mut [u64],
    usable: &mut [u8],
) {
    match (bits.source_word, &column.values, present) {
        (Some(word), KeyValues::Fixed(fixed), _) => load_word(fixed, word, rows, out),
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
fn load_short(text: &Text, rows: Range<usize>, out: &mut [WordVector]) {
    with_const!(WORDS = out.len(); 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 => text.pack_each::<WORDS>(rows, #[inline(always)] |at, words| {
        for (out, word) in out.iter_mut().zip(words) {
            out.0[at % VECTOR_SIZE] = word;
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

/// It is given the first row of a vector, its hashes, and which of its keys can match.
type VisitHashes<'a> = dyn FnMut(usize, &[u64], &[u8]) + 'a;

/// Calls `visit` for each vector of `keys`.
/// These hashes depend on the types and the seed alone, and not on what the build side holds.
pub(crate) fn hash_rows(level: Level, types: &KeyTypes, keys: &Keys, seed: u64, visit: &mut VisitHashes) {
    let layout = KeyLayout::new(&KeyStatistics::universal(types), false, seed, false);
    let (mut scratch, mut hashes) = (KeyScratch::default(), [0; VECTOR_SIZE]);
    vectorized!(level, simd => for first in (0..keys.rows).step_by(VECTOR_SIZE) {
        let encoded = layout.encode(level, keys, first..keys.rows.min(first + VECTOR_SIZE), &mut scratch);
        encoded.hash_input().hash_all(simd, &mut hashes);
        visit(first, &hashes[..encoded.usable.len()], encoded.usable);
    });
}
