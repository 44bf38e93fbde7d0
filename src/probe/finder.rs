//! Finds a batch's keys in the table, a stage at a time. A dictionary is probed once for each entry.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;

use super::Matching;
use crate::key::{KeyScratch, Keys};
use crate::raw::{Fixed, expand_bits};
use crate::simd::{STAGE, count, with_const};
use crate::table::{HashTable, Lookup};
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
    entries: Vec<(u64, u8)>,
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
            entries.extend(lookup.words.iter().copied().zip(lookup.found).take(stage.len()));
        }
        let found = &mut lookup.found[..rows.len()];
        match nulls {
            Some(nulls) => expand_bits(nulls.inner(), rows.start, found),
            None => found.fill(1),
        }
        with_const!(WIDTH = codes.width; 1 | 2 | 4 | 8 => {
            let codes = &codes.bytes.as_chunks::<WIDTH>().0[rows];
            for ((word, found), code) in lookup.words.iter_mut().zip(&mut *found).zip(codes) {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(code);
                // The code of a NULL may be anything.
                let entry = entries[usize::from_le_bytes(wide).min(entries.len() - 1)];
                (*word, *found) = (entry.0, *found & entry.1);
            }
        });
        lookup.found_count = count(found);
    }
}
