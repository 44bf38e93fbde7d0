//! The packed keys of one vector: how they are hashed, stored in rows, and compared with those in rows.

use super::hash::{HashInput, NextKeys};
use super::layout::KeyLayout;
use crate::array::{RowSelection, RowSelectionMut, TextRef, read};
use crate::simd::{Flags, VECTOR_SIZE, with_const};

/// One line longer than a vector, so that a row's words do not all fall into one cache set.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct WordVector(pub [u64; VECTOR_SIZE + 8]);

/// The keys of one vector.
pub(crate) struct EncodedKeys<'a> {
    pub(super) layout: &'a KeyLayout,
    /// The words that rows store: all but the last.
    pub(super) words: &'a [WordVector],
    pub(super) long: &'a [&'a [&'a [u8]]],
    /// Each key in one word: the key itself, or a hash of its other words XOR its last. Padded to whole chunks.
    pub(super) folded: &'a [u64],
    pub(super) next_keys: &'a [NextKeys],
    /// Clear where a key can match nothing. Its words are then arbitrary.
    pub usable: &'a [u8],
}

impl EncodedKeys<'_> {
    /// The keys themselves, where a key is one word.
    pub fn words(&self) -> &[u64] {
        &self.folded[..self.usable.len()]
    }

    #[inline(always)]
    pub fn hash_input(&self) -> HashInput<'_> {
        HashInput { words: self.folded.as_chunks().0, seed: self.layout.seed, next_keys: self.next_keys }
    }

    /// Writes the part of each key that its hash does not imply to the start of its row.
    #[inline(always)]
    pub fn store(&self, rows: &mut RowSelectionMut) {
        for (index, words) in self.words.iter().enumerate() {
            rows.fill(8 * index, words.0.iter().copied());
        }
        for (offset, texts) in self.layout.long_offsets().zip(self.long) {
            rows.fill(offset, texts.iter().map(|text| TextRef::to(text)));
        }
    }

    /// Whether the stored words of key `at` are those in `row`.
    pub fn words_equal(&self, at: usize, row: &[u8]) -> bool {
        difference(self.words, at, row) == 0
    }

    /// Clears `equal[at]` unless [`words_equal`](Self::words_equal), for each of `listed` and its row.
    #[inline(never)]
    pub fn compare_words(&self, listed: &[u32], rows: RowSelection, ahead: usize, equal: &mut Flags) {
        // Keys with equal hashes almost never differ, so one test covers the vector. A constant count unrolls it.
        let differences = match self.words.len() {
            0 | 9.. => differences(self.words, listed, rows, ahead),
            few => with_const!(WORDS = few; 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 => {
                differences(&self.words[..WORDS], listed, rows, ahead)
            }),
        };
        if differences != 0 {
            listed
                .iter()
                .map(|&at| at as usize)
                .zip(rows.iter())
                .for_each(|(at, row)| equal[at] = self.words_equal(at, row).into());
        }
    }

    pub fn has_long_texts(&self) -> bool {
        !self.long.is_empty()
    }

    /// As [`compare_words`](Self::compare_words), for the long texts.
    ///
    /// # Safety
    /// As for [`long_texts_equal`](Self::long_texts_equal).
    #[inline(never)]
    pub unsafe fn compare_long_texts(
        &self,
        listed: &[u32],
        rows: RowSelection,
        ahead: usize,
        equal: &mut Flags,
    ) {
        for (offset, texts) in self.layout.long_offsets().zip(self.long) {
            let mut later = rows.iter();
            // A text takes about two lines.
            later.by_ref().take(ahead / 2).for_each(|row| read::<TextRef>(row, offset).prefetch());
            for (row, at) in rows.iter().zip(listed.iter().map(|&at| at as usize % VECTOR_SIZE)) {
                later.next().into_iter().for_each(|row| read::<TextRef>(row, offset).prefetch());
                // SAFETY: the caller vouches for the rows.
                let stored = unsafe { read::<TextRef>(row, offset).bytes() };
                equal[at] &= u8::from(super::long::equal(stored, texts[at]));
            }
        }
    }

    /// Whether the long texts of key `at` are those in `row`.
    ///
    /// # Safety
    /// `row` must hold a key that [`store`](Self::store) wrote, whose batch still lives.
    #[inline(always)]
    pub unsafe fn long_texts_equal(&self, at: usize, row: &[u8]) -> bool {
        // SAFETY: the caller vouches for the row.
        let stored = |offset| unsafe { read::<TextRef>(row, offset).bytes() };
        self.layout
            .long_offsets()
            .zip(self.long)
            .all(|(offset, texts)| super::long::equal(stored(offset), texts[at]))
    }
}

#[inline(always)]
fn differences(words: &[WordVector], listed: &[u32], rows: RowSelection, ahead: usize) -> u64 {
    let add = |all, (&at, row): (&u32, &[u8])| all | difference(words, at as usize, row);
    match ahead {
        0 => listed.iter().zip(rows.iter()).fold(0, add),
        _ => listed.iter().zip(rows.iter_ahead(ahead)).fold(0, add),
    }
}

#[inline(always)]
fn difference(words: &[WordVector], at: usize, row: &[u8]) -> u64 {
    let stored = row[..8 * words.len()].as_chunks().0;
    words
        .iter()
        .zip(stored)
        .fold(0, |all, (words, stored)| all | words.0[at % VECTOR_SIZE] ^ u64::from_ne_bytes(*stored))
}
