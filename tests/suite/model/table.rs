//! One input, as plain numbers and as Arrow batches.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use arrow_schema::{Field, Schema};
use fastrand::Rng;
use keyweld::UNTYPED;

use super::forms::{Form, STRAY};
use super::{one_in, pick};

pub struct Column {
    pub name: String,
    pub form: Form,
    pub numbers: Vec<Option<u32>>,
}

impl Column {
    /// With fewer than `distinct` values, or else each value once for as long as they last.
    pub fn random(rng: &mut Rng, name: String, form: Form, rows: usize, distinct: Option<u32>) -> Self {
        let null_rate = pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.03, 0.1, 0.1, 0.4, 0.9]);
        let (hot_rate, capacity) = (pick(rng, &[0.0, 0.0, 0.0, 0.6]), form.capacity());
        let number = |row: usize| {
            let number = match distinct {
                _ if capacity == 0 || rng.f64() < null_rate => return None,
                None => Some(row as u32).filter(|&row| row < capacity)?,
                Some(_) if rng.f64() < hot_rate => 1,
                Some(distinct) => rng.u32(..distinct.min(capacity)),
            };
            Some(number + if form.has_strays && one_in(rng, 4) { STRAY } else { 0 })
        };
        let mut numbers: Vec<_> = (0..rows).map(number).collect();
        if one_in(rng, 5) {
            numbers.sort_unstable()
        } else {
            rng.shuffle(&mut numbers)
        }
        Self { name, form, numbers }
    }

    fn field(&self) -> Field {
        let is_nullable = self.numbers.len().is_multiple_of(2) || self.numbers.contains(&None);
        let metadata = self.form.is_untyped.then(|| (UNTYPED.into(), "true".into()));
        Field::new(&self.name, self.form.data_type.clone(), is_nullable)
            .with_metadata(metadata.into_iter().collect())
    }
}

/// Its columns are the keys, `{prefix}v` (the `tested` values), `{prefix}id` (the row's number), and the payloads.
pub struct Table {
    pub prefix: &'static str,
    pub keys: Vec<Column>,
    /// What conditions and filters read.
    pub tested: Vec<Option<i64>>,
    pub payloads: Vec<Column>,
}

impl Table {
    pub fn rows(&self) -> usize {
        self.tested.len()
    }

    pub fn whole(&self) -> RecordBatch {
        self.batch(0..self.rows())
    }

    fn batch(&self, rows: Range<usize>) -> RecordBatch {
        let encode = |column: &Column| (column.field(), column.form.array(&column.numbers[rows.clone()]));
        let tested: ArrayRef = Arc::new(Int64Array::from(self.tested[rows.clone()].to_vec()));
        let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.clone().map(|row| row as i32)));
        let plain = [("v", tested, true), ("id", ids, false)].map(|(name, array, is_nullable)| {
            (Field::new(format!("{}{name}", self.prefix), array.data_type().clone(), is_nullable), array)
        });
        let columns = self.keys.iter().map(encode).chain(plain).chain(self.payloads.iter().map(encode));
        let (fields, arrays): (Vec<_>, _) = columns.unzip();
        RecordBatch::try_new(Schema::new(fields).into(), arrays).unwrap()
    }

    /// The rows in batches, which are slices of one or have buffers and dictionaries of their own.
    pub fn batches(&self, rng: &mut Rng) -> Vec<RecordBatch> {
        let (most, whole) = (pick(rng, &[1, 2, 5, 10, 40, 8192]), rng.bool().then(|| self.whole()));
        let (mut batches, mut start) = (Vec::new(), 0);
        while start < self.rows() || one_in(rng, 6) {
            let rows = if one_in(rng, 10) { 0 } else { rng.usize(1..=most).min(self.rows() - start) };
            let own = || self.batch(start..start + rows);
            batches.push(whole.as_ref().map_or_else(own, |whole| whole.slice(start, rows)));
            start += rows;
        }
        batches
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows", self.rows())?;
        let mut columns = self.keys.iter().chain(&self.payloads);
        columns.try_for_each(|column| write!(f, ", {}: {:?}", column.name, column.form))
    }
}
