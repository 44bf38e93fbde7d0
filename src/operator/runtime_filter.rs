//! What a sealed table's keys say about which probe rows can match, for a host to push into its scan.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_empty_array, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::table::Purpose;
use super::{Context, Table};
use crate::array::{self, RowFormat};
use crate::error::contain;
use crate::hashtable::BloomFilter;
use crate::key::{KeyTypes, Keys, hash_rows};
use crate::memory::{BufferPool, Reservation};
use crate::plan::{NullLogic, Policy};
use crate::simd::Level;
use crate::types::{self, Conformed};
use crate::{Error, JoinKind, Result, Side};

/// Past these, an `IN` list costs a scan more than the Bloom filter does.
const MAX_LISTED_KEYS: usize = 1024;
const MAX_LISTED_BYTES: usize = 1 << 20;
/// At this load the Bloom filter passes about 1% of other keys.
const ROWS_PER_WORD: usize = 2;

/// A table's key range, its keys if they are few, and a Bloom filter. They cover spilled rows too.
pub struct RuntimeFilter {
    range: RecordBatch,
    keys: Option<RecordBatch>,
    bloom: KeyFilter,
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
        let Purpose::Join(plan) = &self.0.side.purpose else {
            return Err(Error::state("the filter of a reusable table depends on the kind of join"));
        };
        if plan.null_logic == NullLogic::TwoValued { self.filter_if_safe(plan.spec.policy) } else { Ok(None) }
    }

    /// As [`runtime_filter`](Self::runtime_filter), for a join of the kind `how` with a reusable table.
    pub fn runtime_filter_for(&self, how: JoinKind) -> Result<Option<RuntimeFilter>> {
        match self.0.side.purpose {
            Purpose::Join(_) => {
                Err(Error::state("this table was built for one join, and cannot take another's kind"))
            }
            Purpose::Reuse(_) => self.filter_if_safe(how.policy()),
        }
    }

    fn filter_if_safe(&self, policy: Policy) -> Result<Option<RuntimeFilter>> {
        let probe_side = self.0.side.config.side.other();
        if self.0.side.config.types.types.is_empty() || policy.keep[probe_side].emits(false) {
            return Ok(None);
        }
        contain(|| self.collect_filter(probe_side).map(Some))
    }

    fn collect_filter(&self, probe_side: Side) -> Result<RuntimeFilter> {
        let (types, config) = (&self.0.side.config.types, &self.0.side.config);
        let mut bloom = KeyFilter::new(&self.0.side.context, self.0.statistics.rows)?;
        let mut list = KeyList::default();
        let mut ranges: Vec<ArrayRef> = types.types.iter().map(new_empty_array).collect();
        self.scan_keys(&mut |columns, rows| {
            let keys = Keys::new(columns, &types.nulls_equal, rows);
            bloom.add(types, &keys);
            list.add(&types.types, columns, &keys)?;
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

/// A Bloom filter of keys.
struct KeyFilter {
    filter: BloomFilter,
    level: Level,
    seed: u64,
    _reservation: Reservation,
}

impl KeyFilter {
    /// It takes the working memory meant for the driver's output queue, which a host does without, and
    /// at most half of the memory that is free. A table that has spilled may have left none.
    fn new(context: &Context, rows: u64) -> Result<Self> {
        const WORD_BYTES: usize = size_of::<u32>();
        let wish = (rows as usize / ROWS_PER_WORD + 1) * WORD_BYTES;
        let spare = wish.min(2 * context.working.active_threads() * context.morsel().bytes);
        let more = (wish - spare).min(context.budget.room() / 2);
        let reservation = context.budget.reserve_up_to(more, more.min(WORD_BYTES));
        let filter = BloomFilter::new(&context.budget, (spare + reservation.bytes()) / WORD_BYTES)?;
        Ok(Self {
            filter,
            level: context.resources.level,
            seed: context.resources.seed,
            _reservation: reservation,
        })
    }

    fn add(&mut self, types: &KeyTypes, keys: &Keys) {
        hash_rows(self.level, types, keys, self.seed, &mut |_, hashes, usable| {
            for (&hash, _) in hashes.iter().zip(usable).filter(|(_, usable)| **usable != 0) {
                self.filter.insert(self.filter.word_of(hash), hash);
            }
        });
    }

    fn test(&self, types: &KeyTypes, keys: &Keys) -> BooleanBuffer {
        let mut passes = Vec::with_capacity(keys.rows);
        hash_rows(self.level, types, keys, self.seed, &mut |_, hashes, usable| {
            passes.extend(hashes.iter().zip(usable).map(|(&hash, &usable)| {
                (usable != 0) & self.filter.may_contain(self.filter.word_of(hash), hash)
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
    let found = types::widen(&extremes(values)?, data_type)?;
    *range = array::compact(&extremes(&array::concat(&[range.clone(), found], BufferPool::none())?)?)?;
    Ok(())
}

fn extremes(values: &ArrayRef) -> Result<ArrayRef> {
    let compare = types::comparator(values).expect("the type has an order");
    let nulls = values.nulls();
    let mut rows = (0..values.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
    let found = rows.next().map(|first| {
        rows.fold([first; 2], |[least, greatest], row| match compare(row, least).is_lt() {
            true => [row, greatest],
            false => [least, if compare(row, greatest).is_gt() { row } else { greatest }],
        })
    });
    let rows = UInt32Array::from_iter_values(found.into_iter().flatten().map(|row| row as u32));
    array::take(values, &rows)
}

/// The distinct keys, for as long as they are few.
#[derive(Default)]
struct KeyList {
    seen: HashSet<Box<[u8]>>,
    bytes: usize,
    /// Each has a column for each key.
    parts: Vec<Vec<ArrayRef>>,
}

impl KeyList {
    fn is_short(&self) -> bool {
        self.seen.len() <= MAX_LISTED_KEYS && self.bytes <= MAX_LISTED_BYTES
    }

    fn add(&mut self, types: &[DataType], columns: &[Conformed], keys: &Keys) -> Result<()> {
        for first in (0..keys.rows).step_by(MAX_LISTED_KEYS) {
            if !self.is_short() {
                break;
            }
            let count = MAX_LISTED_KEYS.min(keys.rows - first);
            let part: Vec<ArrayRef> = columns.iter().map(|key| key.values.slice(first, count)).collect();
            let mut new_rows = Vec::new();
            for (row, key) in RowFormat::new(part.iter().map(AsRef::as_ref), count).iter().enumerate() {
                if keys.usable.as_ref().is_none_or(|usable| usable.is_valid(first + row))
                    && !self.seen.contains(key)
                {
                    self.bytes += key.len();
                    self.seen.insert(key.into());
                    new_rows.push(row as u32);
                }
            }
            if !new_rows.is_empty() && self.is_short() {
                let new_rows = UInt32Array::from(new_rows);
                let copy = |(column, to): (&ArrayRef, _)| {
                    array::compact(&types::widen(&array::take(column, &new_rows)?, to)?)
                };
                self.parts.push(part.iter().zip(types).map(copy).collect::<Result<_>>()?);
            }
        }
        Ok(())
    }

    fn finish(self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        if !self.is_short() || self.parts.is_empty() {
            return Ok(self.is_short().then(|| RecordBatch::new_empty(schema.clone())));
        }
        let column = |key: usize| {
            array::concat(
                &self.parts.iter().map(|part| part[key].clone()).collect::<Vec<_>>(),
                BufferPool::none(),
            )
        };
        let columns = (0..schema.fields().len()).map(column).collect::<Result<Vec<_>>>()?;
        // In ascending order, which suits an index.
        let comparators = columns.iter().filter_map(|column| {
            let compare = types::comparator(column)?;
            Some(move |a, b| match (column.is_valid(a), column.is_valid(b)) {
                (true, true) => compare(a, b),
                (a, b) => a.cmp(&b),
            })
        });
        let (comparators, mut order) =
            (comparators.collect::<Vec<_>>(), Vec::from_iter(0..self.seen.len() as u32));
        order.sort_by(|&a, &b| {
            comparators.iter().fold(Ordering::Equal, |all, it| all.then_with(|| it(a as usize, b as usize)))
        });
        let order = UInt32Array::from(order);
        let columns = columns.iter().map(|column| array::take(column, &order)).collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(schema.clone(), columns)?))
    }
}
