//! Emits a table's own rows, once the probe has shown which of them matched.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::emitter::{Emitter, Offer};
use super::{Marks, Scratch, Sources};
use crate::plan::Keep;
use crate::simd::{STAGE, count, vectorized};
use crate::{Result, Side};

/// One batch of a table, on its way out in its own order.
pub(crate) struct Settle {
    output: Emitter,
    marks: Arc<Marks>,
    keep: Keep,
    first_ordinal: usize,
    rows: usize,
    stage: Range<usize>,
    unsent: Range<usize>,
}

impl Settle {
    /// `sources` has the table's side as the near one, and no far one.
    pub fn new(
        sources: Arc<Sources>,
        batch: RecordBatch,
        first_ordinal: usize,
        marks: Arc<Marks>,
        keep: Keep,
    ) -> Self {
        let rows = batch.num_rows();
        Self {
            output: Emitter::new(sources, batch, false),
            marks,
            keep,
            first_ordinal,
            rows,
            stage: 0..0,
            unsent: 0..0,
        }
    }

    /// Adds a batch to `out` at most. Says whether all rows are settled.
    pub fn step(&mut self, scratch: &mut Scratch, out: &mut Vec<RecordBatch>) -> Result<bool> {
        let Scratch { pairs, matched, lookup, left_matched, .. } = scratch;
        loop {
            if !self.unsent.is_empty() {
                let offer =
                    Offer { pairs, range: self.unsent.clone(), first_row: self.stage.start, lookup, matched };
                self.unsent.start += self.output.append(offer)?;
            }
            if !self.unsent.is_empty() || self.stage.end == self.rows {
                return self.output.flush(out).map(|()| self.unsent.is_empty());
            }
            self.stage = self.stage.end..self.rows.min(self.stage.end + STAGE);
            let matched = &mut matched[..self.stage.len()];
            vectorized!(self.output.level(), simd => {
                self.marks.read(self.first_ordinal + self.stage.start, matched);
                *left_matched += if self.output.near() == Side::Left { count(matched) } else { 0 };
                pairs.of_kept(simd, matched, self.keep);
            });
            self.unsent = 0..pairs.len;
        }
    }
}
