//! Finds a batch's keys in the table, a stage at a time. A dictionary is probed once for each entry.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;

use super::Matching;
use crate::array::raw::{Fixed, expand_bits};
use crate::hashtable::{HashTable, Lookup, with_word};
use crate::key::{KeyScratch, Keys};
use crate::simd::{STAGE, count, vectorized, with_const};
use crate::{Result, types};

pub(super) struct Finder {
    /// The rows' keys, or else the dictionary's entries.
    keys: Keys,
    coded: Option<Coded>,
}

struct Coded {
    codes: Fixed,
    nulls: Option<NullBuffer>,
    /// What the lookup of each entry gave: its word, and whether it was found. Empty until the first stage.
    words: Vec<u8>,
    present: Vec<u8>,
}

impl Finder {
    pub fn new(matching: &Matching, batch: &RecordBatch) -> Result<Self> {
        let (types, side) = (&matching.table.types, matching.near);
        let columns = &matching.recipe.keys[side];
        // Untyped text is left out, since an entry that no row uses need not parse.
        if let (&[column], [false]) = (&columns[..], &types.nulls_equal[..])
            && let Some(dictionary) = batch.column(column).as_any_dictionary_opt()
            && (1..=batch.num_rows() / 2).contains(&dictionary.values().len())
            && let (field, Some(codes)) = (batch.schema_ref().field(column), Fixed::of(dictionary.keys()))
            && !types::is_untyped(field)
        {
            let entries = dictionary.values();
            let conformed = types::conform(entries, field, side, &types.types[0])?;
            let coded = Coded {
                codes,
                nulls: dictionary.keys().nulls().cloned(),
                words: Vec::new(),
                present: Vec::new(),
            };
            return Ok(Self { keys: Keys::new(&[conformed], &[false], entries.len())?, coded: Some(coded) });
        }
        Ok(Self { keys: types.read(batch, columns, side)?, coded: None })
    }

    pub fn find(
        &mut self,
        table: &HashTable,
        rows: Range<usize>,
        scratch: &mut KeyScratch,
        lookup: &mut Lookup,
    ) {
        let Some(Coded { codes, nulls, words, present }) = &mut self.coded else {
            return table.look_up(&self.keys, rows, scratch, lookup);
        };
        while present.len() < self.keys.rows {
            let stage = present.len()..self.keys.rows.min(present.len() + STAGE);
            table.look_up(&self.keys, stage.clone(), scratch, lookup);
            words.extend_from_slice(&lookup.words.bytes()[..stage.len() * table.word_bytes()]);
            present.extend_from_slice(&lookup.found[..stage.len()]);
        }
        let found = &mut lookup.found[..rows.len()];
        match nulls {
            Some(nulls) => expand_bits(nulls.inner(), rows.start, found),
            None => found.fill(1),
        }
        let (mut entries, last) = ([0; STAGE], present.len() as u32 - 1);
        let entries = &mut entries[..rows.len()];
        vectorized!(table.level, _ => with_const!(WIDTH = codes.width; 1 | 2 | 4 | 8 => {
            for (entry, code) in entries.iter_mut().zip(&codes.bytes.as_chunks::<WIDTH>().0[rows]) {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(code);
                // The code of a NULL may be anything.
                *entry = last.min(u64::from_le_bytes(wide) as u32);
            }
        }));
        with_word!(WORD = table.word_bytes() => {
            spread::<WORD>(entries, (words, present), (lookup.words.of_width_mut(), found));
        });
        lookup.found_count = count(found);
    }
}

/// Gives each row what was found for its entry.
fn spread<const WORD: usize>(
    entries: &[u32],
    (words, present): (&[u8], &[u8]),
    out: (&mut [[u8; WORD]; STAGE + 1], &mut [u8]),
) {
    let words = &words[..WORD * present.len()];
    for ((word, found), &entry) in out.0.iter_mut().zip(out.1).zip(entries) {
        *found &= present[entry as usize];
        word.copy_from_slice(&words[WORD * entry as usize..][..WORD]);
    }
}
