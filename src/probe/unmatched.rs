//! Emits a table's own rows, once the probe has shown which of them matched.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::batch_builder::{BatchBuilder, PairSlice};
use super::{ColumnSources, MatchedBitmap, ProbeScratch};
use crate::plan::Keep;
use crate::simd::{VECTOR_SIZE, count, vectorized};
use crate::{Result, Side};

/// One batch of a table, on its way out in its own order.
pub(crate) struct EmitUnmatched {
    output: BatchBuilder,
    marks: Arc<MatchedBitmap>,
    keep: Keep,
    first_ordinal: usize,
    rows: usize,
    vector: Range<usize>,
    unsent: Range<usize>,
}

impl EmitUnmatched {
    /// `sources` has the table's side as the probe one, and no build one.
    pub fn new(
        sources: Arc<ColumnSources>,
        batch: RecordBatch,
        first_ordinal: usize,
        marks: Arc<MatchedBitmap>,
        keep: Keep,
    ) -> Self {
        let rows = batch.num_rows();
        Self {
            output: BatchBuilder::new(sources, batch, false),
            marks,
            keep,
            first_ordinal,
            rows,
            vector: 0..0,
            unsent: 0..0,
        }
    }

    /// Adds a batch to `out` at most. Says whether all rows are settled.
    pub fn step(&mut self, scratch: &mut ProbeScratch, out: &mut Vec<RecordBatch>) -> Result<bool> {
        let ProbeScratch { pairs, matched, lookup, left_matched, .. } = scratch;
        loop {
            if !self.unsent.is_empty() {
                let offer = PairSlice {
                    pairs,
                    range: self.unsent.clone(),
                    first_row: self.vector.start,
                    lookup,
                    matched,
                };
                self.unsent.start += self.output.append(offer)?;
            }
            if !self.unsent.is_empty() || self.vector.end == self.rows {
                return self.output.flush(out).map(|()| self.unsent.is_empty());
            }
            self.vector = self.vector.end..self.rows.min(self.vector.end + VECTOR_SIZE);
            let matched = &mut matched[..self.vector.len()];
            vectorized!(self.output.level(), simd => {
                self.marks.read(self.first_ordinal + self.vector.start, matched);
                *left_matched += if self.output.probe() == Side::Left { count(matched) } else { 0 };
                pairs.of_kept(simd, matched, self.keep);
            });
            self.unsent = 0..pairs.len;
        }
    }
}
