//! What a table is made of and for, and what that costs.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::{HashTable, RowLayout};
use crate::key::KeyTypes;
use crate::memory::Budget;
use crate::plan::{JoinSpec, Resources};
use crate::simd::Level;
use crate::{Result, Side};

/// Further columns are gathered from the batches. Their copies would take more memory than they save time.
const MAX_COPIED_COLUMNS: usize = 1024;

#[derive(Clone)]
pub(crate) struct TableConfig {
    pub side: Side,
    /// The columns of the batches. They may lack the last, which is the rows' numbers.
    pub schema: SchemaRef,
    pub keys: Vec<usize>,
    pub types: KeyTypes,
    /// The columns that a match may fetch, in ascending order.
    pub fetched: Vec<usize>,
    /// Those of them that are worth a copy in each row, in ascending order.
    pub copied: Vec<usize>,
    /// Whether a probe will note which rows matched, which takes their ordinals.
    pub marks: bool,
    /// Whether anything but the presence of a key matters.
    pub needs_rows: bool,
    pub budget: Arc<Budget>,
    pub level: Level,
    pub threads: usize,
    pub partitions: Option<usize>,
    pub prefetch: usize,
    pub seed: u64,
    pub constant_hash: bool,
}

/// What a table may use while it is made.
#[derive(Clone, Copy)]
pub(crate) struct TableResources<'a> {
    pub resources: &'a Resources,
    pub budget: &'a Arc<Budget>,
    pub threads: usize,
}

impl TableConfig {
    /// A table that can serve any join on `keys`.
    pub fn reusable(
        side: Side,
        schema: SchemaRef,
        keys: Vec<usize>,
        types: KeyTypes,
        with: TableResources,
    ) -> Self {
        let fetched: Vec<usize> = (0..schema.fields().len()).collect();
        // The output mostly takes the keys from the other side, and seldom needs the rows' numbers.
        let mut is_copied = vec![true; fetched.len()];
        keys.iter().chain(fetched.last()).for_each(|&column| is_copied[column] = false);
        let copied =
            fetched.iter().copied().filter(|&column| is_copied[column]).take(MAX_COPIED_COLUMNS).collect();
        let TableResources {
            resources: &Resources { level, partitions, prefetch, seed, stress, .. },
            budget,
            threads,
        } = with;
        Self {
            side,
            schema,
            keys,
            types,
            fetched,
            copied,
            marks: true,
            needs_rows: true,
            budget: budget.clone(),
            level,
            threads,
            partitions,
            prefetch,
            seed,
            constant_hash: stress.get().constant_hash,
        }
    }

    /// A table of `side` that holds just what `spec` needs.
    pub fn for_join(spec: &JoinSpec, side: Side, with: TableResources) -> Result<Self> {
        let general = Self::reusable(
            side,
            spec.schemas[side].clone(),
            spec.keys[side].clone(),
            spec.key_types(side)?,
            with,
        );
        let (fetched, marks) = (spec.fetched(side), spec.policy.tracks(side));
        let needs_rows = marks || spec.policy.visits_all_pairs() || spec.condition.is_some();
        let copied = fetched.iter().copied().take(MAX_COPIED_COLUMNS).collect();
        Ok(Self { copied, fetched, marks, needs_rows, ..general })
    }

    /// The most memory that a table of `rows` rows takes while it is made, with its batches of `bytes` bytes.
    pub fn cost(&self, rows: usize, bytes: usize) -> usize {
        let in_place = |(key, &column): (usize, &usize)| {
            self.types.reads_in_place(key, self.schema.field(column).data_type())
        };
        // Keys in the row format have a length byte before each value.
        let converted_keys =
            if self.keys.iter().enumerate().all(in_place) { 0 } else { bytes + bytes / 4 + 16 * rows };
        bytes + converted_keys + HashTable::overhead(rows, self.max_row_bytes(), self.marks)
    }

    pub(super) fn max_row_bytes(&self) -> usize {
        let ordinals = self.marks || self.copied.len() < self.fetched.len();
        self.types.max_row_bytes() + RowLayout::max_bytes(&self.schema, &self.copied, ordinals)
    }
}
