//! Finds a batch's keys in the table, a stage at a time. A dictionary is probed once for each entry.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;

use super::Matching;
use crate::key::{KeyScratch, Keys};
use crate::raw::{Fixed, RowStore, expand_bits, read};
use crate::simd::{STAGE, count, with_const};
use crate::table::{HashTable, Lookup, with_word};
use crate::{Result, value};

pub(super) struct Finder {
    /// The rows' keys, or else the dictionary's entries.
    keys: Keys,
    coded: Option<Coded>,
}

struct Coded {
    codes: Fixed,
    nulls: Option<NullBuffer>,
    /// What the lookup of each entry gave. Empty until the first stage.
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Entry {
    word: [u8; 15],
    found: u8,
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
            && !value::is_untyped(field)
        {
            let entries = dictionary.values();
            let conformed = value::conform(entries, field, side, &types.types[0])?;
            let coded = Coded { codes, nulls: dictionary.keys().nulls().cloned(), entries: Vec::new() };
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
        let Some(Coded { codes, nulls, entries }) = &mut self.coded else {
            return table.look_up(&self.keys, rows, scratch, lookup);
        };
        while entries.len() < self.keys.rows {
            let stage = entries.len()..self.keys.rows.min(entries.len() + STAGE);
            table.look_up(&self.keys, stage.clone(), scratch, lookup);
            let words = RowStore { bytes: lookup.words.bytes(), stride: table.word_bytes() };
            entries.extend(lookup.found[..stage.len()].iter().enumerate().map(|(at, &found)| {
                let mut word = [0; _];
                word[..words.stride].copy_from_slice(words.row(at));
                Entry { word, found }
            }));
        }
        let found = &mut lookup.found[..rows.len()];
        match nulls {
            Some(nulls) => expand_bits(nulls.inner(), rows.start, found),
            None => found.fill(1),
        }
        let mut numbers = [0; STAGE];
        with_const!(WIDTH = codes.width; 1 | 2 | 4 | 8 => {
            for (number, code) in numbers.iter_mut().zip(&codes.bytes.as_chunks::<WIDTH>().0[rows]) {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(code);
                *number = u64::from_le_bytes(wide) as u32;
            }
        });
        with_word!(WORD = table.word_bytes() => {
            let words = lookup.words.of_width_mut::<WORD>().iter_mut();
            for ((word, found), &number) in words.zip(&mut *found).zip(&numbers) {
                // The code of a NULL may be anything.
                let entry = &entries[(number as usize).min(entries.len() - 1)];
                (*word, *found) = (read(&entry.word, 0), *found & entry.found);
            }
        });
        lookup.found_count = count(found);
    }
}
