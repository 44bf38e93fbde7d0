//! Where each column of joined rows comes from, and how large their batches may be.

use std::sync::Arc;

use crate::array::batches::BatchSize;
use crate::hashtable::{HashTable, RowField};
use crate::memory::{BufferPool, KIB, WorkingMemory};
use crate::plan::{ColumnRef, JoinedColumns};
use crate::simd::Level;
use crate::{Result, Side, array};

/// How batches of joined rows are made.
#[derive(Clone)]
pub(crate) struct OutputConfig {
    pub max_rows: usize,
    /// The size of a batch, in morsels. It is below 1 where many batches may wait at once.
    pub morsels: f64,
    pub working: Arc<WorkingMemory>,
    pub level: Level,
}

impl OutputConfig {
    /// It grows with the working memory.
    pub fn size(&self) -> BatchSize {
        let bytes = (self.working.morsel_bytes() as f64 * self.morsels) as usize;
        BatchSize { rows: self.max_rows, bytes: bytes.max(4 * KIB) }
    }

    pub(super) fn pool(&self) -> &Arc<BufferPool> {
        &self.working.pool
    }
}

pub(super) enum ColumnSource {
    /// This column of the probe batch.
    Probe(usize),
    /// The field with this index in [`ColumnSources::fields`], copied out of the table's rows.
    Field(usize),
    /// This column of the table's batches, gathered by the rows' ordinals.
    BuildBatches(usize),
    Null,
    Mark,
}

pub(crate) struct ColumnSources {
    pub(super) joined: Arc<JoinedColumns>,
    pub(super) probe_side: Side,
    /// `None` if no column comes from it.
    pub(super) table: Option<Arc<HashTable>>,
    pub(super) columns: Vec<ColumnSource>,
    pub(super) fields: Vec<RowField>,
    pub(super) has_padding: bool,
    pub(super) has_probe_columns: bool,
    pub(super) has_mark: bool,
    pub(super) needs_ordinals: bool,
    /// The most bytes that the build columns of a row take, unless the table's rows hold their own sizes.
    pub(super) build_row_bytes: usize,
    pub(super) output: OutputConfig,
}

impl ColumnSources {
    /// Without a `table`, the columns of the side opposite `probe_side` are all NULL.
    pub fn new(
        joined: &Arc<JoinedColumns>,
        probe_side: Side,
        table: Option<&Arc<HashTable>>,
        has_padding: bool,
        output: OutputConfig,
    ) -> Result<Arc<Self>> {
        let table = table.filter(|_| joined.columns_of(probe_side.other()).next().is_some());
        let layout = table.map(|table| &table.layout);
        let mut build_row_bytes = layout.filter(|it| it.byte_size.is_none()).map_or(0, |it| it.max_row_bytes);
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (&column, field) in joined.columns.iter().zip(joined.schema.fields()) {
            let source = match (column, layout) {
                (ColumnRef::Mark, _) => ColumnSource::Mark,
                (ColumnRef::Column(side, index), _) if side == probe_side => ColumnSource::Probe(index),
                (ColumnRef::Column(..), None) => ColumnSource::Null,
                (ColumnRef::Column(_, index), Some(layout)) => {
                    match layout.fields.binary_search_by_key(&index, |field| field.column) {
                        Ok(at) => {
                            fields.push(layout.fields[at].clone());
                            ColumnSource::Field(fields.len() - 1)
                        }
                        Err(_) => ColumnSource::BuildBatches(index),
                    }
                }
            };
            if matches!(
                (&source, has_padding),
                (ColumnSource::Null, _) | (ColumnSource::BuildBatches(_), true)
            ) {
                build_row_bytes += array::byte_size(&array::nulls(field.data_type(), 1)?);
            }
            columns.push(source);
        }
        Ok(Arc::new(Self {
            joined: joined.clone(),
            probe_side,
            table: table.cloned(),
            has_padding,
            has_probe_columns: joined.columns_of(probe_side).next().is_some(),
            has_mark: joined.place_of(ColumnRef::Mark).is_some(),
            needs_ordinals: columns.iter().any(|source| matches!(source, ColumnSource::BuildBatches(_))),
            columns,
            fields,
            build_row_bytes,
            output,
        }))
    }
}
