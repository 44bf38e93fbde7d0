//! What a sealed table's keys say about which probe rows can match, for a host to push into its scan.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_empty_array, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_ord::ord::make_comparator;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::table::Purpose;
use super::{Context, Table};
use crate::array::{self, TooLarge};
use crate::error::contain;
use crate::key::{KeyTypes, Keys, hash_rows};
use crate::memory::{Block, Reservation};
use crate::plan::{NullLogic, Policy};
use crate::simd::Level;
use crate::types::{self, Conformed};
use crate::{Error, JoinKind, Result, Side};

/// Past these, an `IN` list costs a scan more than the Bloom filter does.
const MAX_LISTED_KEYS: usize = 1024;
const MAX_LISTED_BYTES: usize = 1 << 20;
/// Three bits in one word for each row, at this load, pass about 1% of other keys.
const ROWS_PER_WORD: usize = 4;

/// A table's key range, its keys if they are few, and a Bloom filter. They cover spilled rows too.
pub struct RuntimeFilter {
    range: RecordBatch,
    keys: Option<RecordBatch>,
    bloom: Bloom,
    types: KeyTypes,
    probe_side: Side,
}

impl RuntimeFilter {
    /// Two rows: each key's least and greatest value. Both are NULL for a key with no value, or of a
    /// floating-point, interval or nested type. Under `nulls_equal`, a NULL can match as well.
    pub fn range(&self) -> &RecordBatch {
        &self.range
    }

    /// The distinct keys that can match, if there are at most 1,024 and they take at most 1 MiB.
    pub fn keys(&self) -> Option<&RecordBatch> {
        self.keys.as_ref()
    }

    /// False for rows that cannot match. `keys` has the probe side's key columns only, in key order.
    pub fn test(&self, keys: &RecordBatch) -> Result<BooleanArray> {
        let (given, own) = (keys.schema_ref().fields(), self.range.schema_ref().fields());
        if given.len() != own.len() {
            return Err(Error::invalid(format!(
                "the join has {} keys, but {} were given",
                own.len(),
                given.len()
            )));
        }
        given.iter().zip(own).try_for_each(|(given, own)| match self.probe_side {
            Side::Left => types::check_comparable(given, own),
            Side::Right => types::check_comparable(own, given),
        })?;
        let columns: Vec<usize> = (0..own.len()).collect();
        let keys = self.types.read(keys, &columns, self.probe_side)?;
        Ok(self.bloom.test(&self.types, &keys).into())
    }
}

impl Table {
    /// The filter for the join that [`Build::new`](super::Build::new) planned. It reads every key once.
    ///
    /// `None` where dropping probe rows would change the result: with no keys, or where the kind shows
    /// unmatched probe rows or depends on their NULLs.
    pub fn runtime_filter(&self) -> Result<Option<RuntimeFilter>> {
        let Purpose::Join(plan) = &self.0.purpose else {
            return Err(Error::state("the filter of a reusable table depends on the kind of join"));
        };
        if plan.logic == NullLogic::TwoValued { self.filter_if_right(plan.direct.policy) } else { Ok(None) }
    }

    /// As [`runtime_filter`](Self::runtime_filter), for a join of the kind `how` with a reusable table.
    pub fn runtime_filter_for(&self, how: JoinKind) -> Result<Option<RuntimeFilter>> {
        match self.0.purpose {
            Purpose::Join(_) => {
                Err(Error::state("this table was built for one join, and cannot take another's kind"))
            }
            Purpose::Reuse(_) => self.filter_if_right(how.policy()),
        }
    }

    fn filter_if_right(&self, policy: Policy) -> Result<Option<RuntimeFilter>> {
        let probe_side = self.0.config.side.other();
        if self.key_types().types.is_empty() || policy.keep[probe_side].emits(false) {
            return Ok(None);
        }
        contain(|| self.collect_filter(probe_side).map(Some))
    }

    fn collect_filter(&self, probe_side: Side) -> Result<RuntimeFilter> {
        let (types, config) = (self.key_types(), &self.0.config);
        let mut bloom = Bloom::new(&self.0.context, self.0.facts.rows)?;
        let mut list = KeyList::new(types)?;
        let mut ranges: Vec<ArrayRef> = types.types.iter().map(new_empty_array).collect();
        self.scan_keys(&mut |columns, rows| {
            let keys = Keys::new(columns, &types.nulls_equal, rows)?;
            bloom.add(types, &keys);
            list.add(types, columns, &keys)?;
            ranges.iter_mut().zip(columns).try_for_each(|(range, key)| widen(range, &key.values))
        })?;

        let names = config.keys.iter().map(|&key| config.schema.field(key).name());
        let fields = names.zip(&types.types).map(|(name, of)| Field::new(name, of.clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let or_nulls =
            |range: ArrayRef| if range.is_empty() { new_null_array(range.data_type(), 2) } else { range };
        let range = RecordBatch::try_new(schema.clone(), ranges.into_iter().map(or_nulls).collect())?;
        Ok(RuntimeFilter { range, keys: list.finish(&schema)?, bloom, types: types.clone(), probe_side })
    }
}

struct Bloom {
    words: Block,
    level: Level,
    seed: u64,
    _reservation: Reservation,
}

impl Bloom {
    /// It takes the working memory meant for the driver's output queue, which a host does without, and
    /// at most half of the memory that is free. A table that has spilled may have left none.
    fn new(context: &Context, rows: u64) -> Result<Self> {
        const WORD: usize = size_of::<u64>();
        let (spill, wish) = (&context.spill, (rows as usize / ROWS_PER_WORD + 1) * WORD);
        let spare = wish.min(2 * context.threads * spill.morsel.bytes);
        let more = (wish - spare).min(spill.budget.room() / 2);
        let reservation = spill.budget.reserve_up_to(more, more.min(WORD));
        let words = Block::zeroed(&spill.budget, (spare + reservation.bytes()) / WORD * WORD)?;
        Ok(Self { words, level: spill.level, seed: context.resources.seed, _reservation: reservation })
    }

    /// A hash's word, and its bits there.
    #[inline]
    fn place(hash: u64, words: usize) -> (usize, u64) {
        let word = (u128::from(hash) * words as u128) >> 64;
        (word as usize, 1 << (hash >> 4 & 63) | 1 << (hash >> 10 & 63) | 1 << (hash >> 16 & 63))
    }

    fn add(&mut self, types: &KeyTypes, keys: &Keys) {
        let words = self.words.values_mut::<u64>();
        hash_rows(self.level, types, keys, self.seed, &mut |_, hashes, usable| {
            for (&hash, _) in hashes.iter().zip(usable).filter(|(_, usable)| **usable != 0) {
                let (word, bits) = Self::place(hash, words.len());
                words[word] |= bits;
            }
        });
    }

    fn test(&self, types: &KeyTypes, keys: &Keys) -> BooleanBuffer {
        let words = self.words.values::<u64>();
        let mut passes = Vec::with_capacity(keys.rows);
        hash_rows(self.level, types, keys, self.seed, &mut |_, hashes, usable| {
            passes.extend(hashes.iter().zip(usable).map(|(&hash, &usable)| {
                let (word, bits) = Self::place(hash, words.len());
                (usable != 0) & (bits & !words[word] == 0)
            }));
        });
        types::bits_where(&passes, |passes| passes)
    }
}

/// Widens `range`, an array of no values or of the least and the greatest, to cover `values`.
fn widen(range: &mut ArrayRef, values: &ArrayRef) -> Result<()> {
    let data_type = range.data_type();
    if data_type.is_floating()
        || data_type.is_nested()
        || matches!(data_type, DataType::Interval(_) | DataType::Null)
    {
        return Ok(());
    }
    // The table accepts text in any of its forms.
    let found = arrow_cast::cast(&extremes(values)?, data_type)?;
    *range = array::compact(&extremes(&array::concat(&[range.clone(), found]).map_err(too_large)?)?);
    Ok(())
}

fn extremes(values: &ArrayRef) -> Result<ArrayRef> {
    let compare = make_comparator(values, values, Default::default())?;
    let nulls = values.nulls();
    let mut rows = (0..values.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
    let found = rows.next().map(|first| {
        rows.fold([first; 2], |[least, greatest], row| match compare(row, least).is_lt() {
            true => [row, greatest],
            false => [least, if compare(row, greatest).is_gt() { row } else { greatest }],
        })
    });
    let rows = UInt32Array::from_iter_values(found.into_iter().flatten().map(|row| row as u32));
    array::take(values, &rows).map_err(too_large)
}

fn too_large(_: TooLarge) -> Error {
    Error::data("the keys are too large for a runtime filter")
}

/// Distinct keys in Arrow's row format, for as long as they are few.
struct KeyList {
    converter: RowConverter,
    rows: HashSet<Box<[u8]>>,
    bytes: usize,
}

impl KeyList {
    fn new(types: &KeyTypes) -> Result<Self> {
        let converter = RowConverter::new(types.types.iter().cloned().map(SortField::new).collect())?;
        Ok(Self { converter, rows: HashSet::new(), bytes: 0 })
    }

    fn is_short(&self) -> bool {
        self.rows.len() <= MAX_LISTED_KEYS && self.bytes <= MAX_LISTED_BYTES
    }

    fn add(&mut self, types: &KeyTypes, columns: &[Conformed], keys: &Keys) -> Result<()> {
        for first in (0..keys.rows).step_by(MAX_LISTED_KEYS) {
            if !self.is_short() {
                break;
            }
            let count = MAX_LISTED_KEYS.min(keys.rows - first);
            let part = columns
                .iter()
                .zip(&types.types)
                .map(|(key, to)| arrow_cast::cast(&key.values.slice(first, count), to));
            let encoded = self.converter.convert_columns(&part.collect::<Result<Vec<_>, _>>()?)?;
            for (row, key) in (first..).zip(&encoded) {
                if keys.usable.as_ref().is_none_or(|usable| usable.is_valid(row))
                    && !self.rows.contains(key.data())
                {
                    self.bytes += key.data().len();
                    self.rows.insert(key.data().into());
                }
            }
        }
        Ok(())
    }

    fn finish(self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        if !self.is_short() {
            return Ok(None);
        }
        let (parser, mut sorted) = (self.converter.parser(), Vec::from_iter(&self.rows));
        sorted.sort_unstable();
        let columns = self.converter.convert_rows(sorted.into_iter().map(|key| parser.parse(key)))?;
        Ok(Some(RecordBatch::try_new(schema.clone(), columns)?))
    }
}
