//! Emits build rows on their own, once the probe has shown which of them matched: the unmatched ones of an outer
//! or anti join, the matched ones of a semi join, or all with their marks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::batch_builder::{BatchBuilder, PairSlice};
use super::matched::MatchedBitmap;
use super::scratch::ProbeScratch;
use super::sources::{ColumnSources, OutputConfig};
use crate::hashtable::BuildBatch;
use crate::plan::{JoinSpec, Keep};
use crate::simd::{VECTOR_SIZE, count, vectorized};
use crate::{Result, Side};

/// Scans build batches in their order. To the batch builder they are probe batches that meet no table.
pub(crate) struct EmitUnmatched {
    sources: Arc<ColumnSources>,
    matched: MatchedBitmap,
    keep: Keep,
    /// Each is freed when its rows are out.
    batches: VecDeque<BuildBatch>,
    current: Option<BatchScan>,
}

struct BatchScan {
    output: BatchBuilder,
    vector: Range<usize>,
    /// The rows of the vector, listed in the scratch, that the output has yet to take.
    unsent: Range<usize>,
}

impl EmitUnmatched {
    /// It emits the rows of `side` that `keep` asks for, with the columns of `spec`.
    pub fn new(
        spec: &JoinSpec,
        side: Side,
        keep: Keep,
        matched: MatchedBitmap,
        output: &OutputConfig,
    ) -> Result<Self> {
        let sources = ColumnSources::new(&spec.output, side, None, false, output.clone())?;
        Ok(Self { sources, matched, keep, batches: VecDeque::new(), current: None })
    }

    pub fn add(&mut self, batches: &[BuildBatch]) {
        self.batches.extend(batches.iter().filter(|_| self.keep.tracks()).cloned());
    }

    /// Adds at most one batch to `out`. Says whether all that were added have been scanned.
    pub fn step(&mut self, scratch: &mut ProbeScratch, out: &mut Vec<RecordBatch>) -> Result<bool> {
        let Some(BuildBatch { batch, first, .. }) = self.batches.front() else { return Ok(true) };
        let BatchScan { output, vector, unsent } = self.current.get_or_insert_with(|| {
            let output = BatchBuilder::new(self.sources.clone(), batch.clone(), false);
            BatchScan { output, vector: 0..0, unsent: 0..0 }
        });
        let ProbeScratch { pairs, matched, lookup, left_matched, .. } = scratch;
        loop {
            if unsent.start < unsent.end {
                let slice =
                    PairSlice { pairs, range: unsent.clone(), first_row: vector.start, lookup, matched };
                unsent.start += output.append(slice)?;
            }
            if unsent.start < unsent.end {
                return output.flush(out).map(|()| false);
            }
            if vector.end == batch.num_rows() {
                output.flush(out)?;
                self.current = None;
                self.batches.pop_front();
                return Ok(self.batches.is_empty());
            }
            *vector = vector.end..batch.num_rows().min(vector.end + VECTOR_SIZE);
            let matched = &mut matched[..vector.len()];
            vectorized!(output.level(), simd => {
                self.matched.read(first + vector.start, matched);
                *left_matched += if output.probe_side() == Side::Left { count(matched) } else { 0 };
                pairs.of_kept(simd, matched, self.keep);
            });
            *unsent = 0..pairs.len;
        }
    }
}
