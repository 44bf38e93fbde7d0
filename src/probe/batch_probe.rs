//! The one probe loop: a batch against a table, a vector at a time, for every kind of join.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBufferBuilder;

use super::batch_builder::{BatchBuilder, PairSlice};
use super::key_lookup::KeyLookup;
use super::pairs::MAX_PAIRS;
use super::{MatchedBitmap, ProbeScratch, ProbeTable};
use crate::array::raw::read;
use crate::hashtable::{Run, TableKind};
use crate::simd::{VECTOR_SIZE, count, vectorized};
use crate::{Error, Result, Side, types};

/// A step returns after about this many lookups and pairs, even with nothing to show for them.
const WORK_PER_STEP: usize = 256 * VECTOR_SIZE;

/// Which candidate pairs must be looked at.
#[derive(Clone, Copy, PartialEq)]
enum PairSearch {
    All,
    /// None: a found key settles all its rows.
    KeysOnly,
    /// Each probe row's, until one matches. They come in rounds of a growing quota.
    UntilProbeMatches,
    /// Those of build rows that have not matched yet.
    UntilBuildMatches,
}

pub(crate) struct BatchProbe {
    probe_table: Arc<ProbeTable>,
    batch: RecordBatch,
    key_lookup: KeyLookup,
    search: PairSearch,
    /// The limit on a left row's matches, unless the table rules out passing it.
    max_matches: Option<u8>,
    /// Whether probe rows without a match come out padded, in their place among the pairs.
    pads: bool,
    output: BatchBuilder,
    tested: Option<BatchBuilder>,
    vector: Range<usize>,
    /// The rows of the vector before this one have had their padding.
    padded_rows: usize,
    is_settled: bool,
    quota: u32,
    /// The pairs in the scratch that the output has yet to take.
    unsent: Range<usize>,
}

impl BatchProbe {
    pub fn new(probe_table: Arc<ProbeTable>, batch: RecordBatch) -> Result<Self> {
        let ProbeTable { table, spec, probe, .. } = &*probe_table;
        let (policy, is_unique) = (spec.policy, table.kind != TableKind::Runs);
        let search = match () {
            () if policy.visits_all_pairs() => PairSearch::All,
            () if spec.condition.is_none() => PairSearch::KeysOnly,
            () if policy.tracks(*probe) => PairSearch::UntilProbeMatches,
            () => PairSearch::UntilBuildMatches,
        };
        let repeats = !is_unique && table.statistics.longest_run > 1;
        Ok(Self {
            key_lookup: KeyLookup::new(&probe_table, &batch)?,
            search,
            max_matches: policy.max_matches.filter(|&most| most == 0 || repeats || *probe == Side::Right),
            pads: policy.pads(probe.other()),
            output: BatchBuilder::new(probe_table.output.clone(), batch.clone(), repeats && policy.pairs),
            tested: probe_table
                .tested
                .clone()
                .map(|sources| BatchBuilder::new(sources, batch.clone(), repeats)),
            vector: 0..0,
            padded_rows: 0,
            is_settled: true,
            quota: 1,
            unsent: 0..0,
            probe_table,
            batch,
        })
    }

    /// Does a bounded amount of work, perhaps adding joined rows to `out`. Says whether the pass has ended.
    pub fn step(&mut self, scratch: &mut ProbeScratch, out: &mut Vec<RecordBatch>) -> Result<bool> {
        let mut work = 0;
        while work < WORK_PER_STEP {
            if !self.unsent.is_empty() {
                self.unsent.start += self.output.append(self.offer(scratch, self.unsent.clone()))?;
                if !self.unsent.is_empty() {
                    return self.output.flush(out).map(|()| false);
                }
            } else if !self.is_settled && !scratch.candidates.remaining().is_empty() {
                self.expand(scratch);
                // A condition costs more than a lookup, and may be a host's.
                work += scratch.pairs.len * if self.tested.is_some() { 4 } else { 1 } + 64;
                self.consider(scratch)?;
            } else if !self.is_settled {
                self.settle(scratch);
            } else if self.vector.end < self.batch.num_rows() {
                work += VECTOR_SIZE * if self.tested.is_some() { 4 } else { 1 };
                self.start_vector(scratch)?;
            } else {
                return self.output.flush(out).map(|()| true);
            }
        }
        Ok(false)
    }

    fn offer<'a>(&self, scratch: &'a ProbeScratch, range: Range<usize>) -> PairSlice<'a> {
        PairSlice {
            pairs: &scratch.pairs,
            range,
            first_row: self.vector.start,
            lookup: &scratch.lookup,
            matched: &scratch.matched,
        }
    }

    /// Whether a row without a key in the table can simply be paired with the padding row.
    fn pads_at_lookup(&self) -> bool {
        self.pads && self.tested.is_none() && self.max_matches.is_none()
    }

    fn start_vector(&mut self, scratch: &mut ProbeScratch) -> Result<()> {
        self.vector = self.vector.end..self.batch.num_rows().min(self.vector.end + VECTOR_SIZE);
        (self.padded_rows, self.is_settled, self.quota) = (0, false, 1);
        let (table, len) = (&self.probe_table.table, self.vector.len());
        let ProbeScratch { keys, lookup, candidates, pairs, matched, .. } = scratch;
        self.key_lookup.find(table, self.vector.clone(), keys, lookup);
        if self.tested.is_none() && self.max_matches.is_none() {
            *matched = lookup.found;
        } else {
            matched.fill(0);
        }
        candidates.clear();
        let (level, padding) = (self.output.level(), self.pads_at_lookup().then(|| table.padding_row()));
        if self.search == PairSearch::KeysOnly && self.probe_table.marks.is_none() {
            return Ok(());
        }
        if table.kind != TableKind::Runs {
            vectorized!(level, simd => pairs.of_unique(simd, table, lookup, len, padding));
            return self.consider(scratch);
        }
        vectorized!(level, simd => {
            if let Some(padding) = padding {
                let rows = lookup.values.runs_mut().iter_mut().zip(&lookup.found);
                rows.for_each(|(run, &found)| *run = if found == 0 { Run::new(padding, 1) } else { *run });
                lookup.found.fill(1);
            }
            candidates.list(simd, &lookup.found[..len]);
        });
        if let (PairSearch::KeysOnly, Some(marks)) = (self.search, &self.probe_table.marks) {
            self.mark_runs(marks, scratch);
            scratch.candidates.clear();
        }
        Ok(())
    }

    /// MatchedBitmap all rows of each key that was found, but only the first time, so duplicates cost nothing.
    fn mark_runs(&self, marks: &MatchedBitmap, scratch: &ProbeScratch) {
        let table = &self.probe_table.table;
        let (rows, offset) = (table.stored_rows(), table.layout.ordinal.expect("marked rows have ordinals"));
        let ordinal = |row: usize| read::<u32>(rows.row(row), offset) as usize;
        let runs = || {
            scratch
                .candidates
                .remaining()
                .iter()
                .map(|&probe| scratch.lookup.values.runs()[probe as usize].rows())
        };
        runs().for_each(|run| rows.prefetch(run.start));
        runs().for_each(|run| marks.set_run(run.map(ordinal)));
    }

    fn expand(&self, scratch: &mut ProbeScratch) {
        let ProbeTable { table, marks, .. } = &*self.probe_table;
        let ProbeScratch { lookup, candidates, pairs, .. } = scratch;
        if let (PairSearch::UntilBuildMatches, Some(marks)) = (self.search, marks) {
            return pairs.of_unmarked(candidates, lookup.values.runs_mut(), marks);
        }
        let quota = (self.search == PairSearch::UntilProbeMatches).then_some(self.quota);
        let cold = (table.row_prefetch() > 0).then(|| table.stored_rows());
        vectorized!(self.output.level(), simd => pairs.of_runs(simd, candidates, lookup.values.runs_mut(), quota, cold));
    }

    /// Takes the candidate pairs in the scratch through the condition, and acts on those that match.
    fn consider(&mut self, scratch: &mut ProbeScratch) -> Result<()> {
        self.apply_condition(scratch)?;
        if let Some(most) = self.max_matches {
            self.limit_matches(most, scratch)?;
        }
        let ProbeScratch { pairs, spare, matched, lookup, candidates, lane, .. } = &mut *scratch;
        let ProbeTable { table, spec, probe, marks, .. } = &*self.probe_table;
        if self.tested.is_some() && spec.policy.tracks(*probe) {
            pairs.probe[..pairs.len].iter().for_each(|&probe| matched[probe as usize % VECTOR_SIZE] = 1);
        }
        if let (Some(marks), Some(offset)) = (marks, table.layout.ordinal) {
            let (build, padding) = (&pairs.build[..pairs.len], table.padding_row());
            let rows =
                table.rows(&lookup.values).pick(build).iter_ahead(std::mem::take(&mut pairs.build_prefetch));
            let (ordinals, mut len) = (&mut spare.build[..build.len()], 0);
            for (row, &number) in rows.zip(build) {
                ordinals[len] = read(row, offset);
                len += usize::from(number != padding);
            }
            marks.set_all(*lane, &mut ordinals[..len]);
            if self.search == PairSearch::UntilBuildMatches {
                build.iter().for_each(|&row| marks.retire(row));
            }
        }
        if self.search == PairSearch::UntilProbeMatches
            && table.kind == TableKind::Runs
            && candidates.remaining().is_empty()
        {
            candidates.rewind(lookup, matched);
            self.quota = (2 * self.quota).min(MAX_PAIRS as u32);
        }
        if spec.policy.pairs {
            self.send_pairs(scratch);
        }
        Ok(())
    }

    fn apply_condition(&mut self, scratch: &mut ProbeScratch) -> Result<()> {
        let (mut pending, mut batches) = (0..scratch.pairs.len, Vec::new());
        let mut offer = self.offer(scratch, pending.clone());
        let (Some(tested), Some(condition)) = (&mut self.tested, &self.probe_table.spec.condition) else {
            return Ok(());
        };
        let mut passed = BooleanBufferBuilder::new(pending.len());
        while !pending.is_empty() {
            offer.range = pending.clone();
            pending.start += tested.append(offer.clone())?;
            tested.flush(&mut batches)?;
            for pairs in batches.drain(..) {
                passed.append_buffer(&condition.test(&pairs)?);
            }
        }
        scratch.pairs.build_prefetch = 0;
        vectorized!(self.output.level(), simd => scratch.pairs.retain(simd, passed.as_slice()));
        Ok(())
    }

    fn limit_matches(&self, most: u8, scratch: &mut ProbeScratch) -> Result<()> {
        let ProbeScratch { pairs, matched, lookup, .. } = scratch;
        let ProbeTable { table, marks, .. } = &*self.probe_table;
        for (&probe, &build) in pairs.probe[..pairs.len].iter().zip(&pairs.build) {
            let near_had_one = std::mem::replace(&mut matched[probe as usize], 1) != 0;
            let left_had_one = match (self.probe_table.probe, marks, table.layout.ordinal) {
                (Side::Right, Some(marks), Some(offset)) => marks
                    .replace(read::<u32>(table.rows(&lookup.values).row(build as usize), offset) as usize),
                _ => near_had_one,
            };
            if u8::from(left_had_one) >= most {
                return Err(self.second_match(self.vector.start + probe as usize)?);
            }
        }
        Ok(())
    }

    fn second_match(&self, row: usize) -> Result<Error> {
        let ProbeTable { spec, probe, .. } = &*self.probe_table;
        let keys = spec.keys[*probe].iter().zip(spec.key_fields(Side::Left));
        let shown = keys.map(|(&key, field)| {
            Ok(format!("{} = {}", field.name(), types::display_value(self.batch.column(key), row)?))
        });
        let key = shown.collect::<Result<Vec<_>>>()?.join(", ");
        Ok(Error::data(format!("a single join found more than one match for the left row with {key}")))
    }

    fn send_pairs(&mut self, scratch: &mut ProbeScratch) {
        let ProbeScratch { pairs, spare, candidates, matched, .. } = scratch;
        if self.pads && !self.pads_at_lookup() {
            let expanded = candidates.remaining().first().map_or(self.vector.len(), |&row| row as usize);
            spare.merge_padding(
                pairs,
                self.padded_rows..expanded,
                matched,
                self.probe_table.table.padding_row(),
            );
            std::mem::swap(pairs, spare);
            self.padded_rows = expanded;
        }
        self.unsent = 0..pairs.len;
    }

    /// Ends a vector, now that it is known which of its rows matched.
    fn settle(&mut self, scratch: &mut ProbeScratch) {
        self.is_settled = true;
        let (policy, probe) = (self.probe_table.spec.policy, self.probe_table.probe);
        if policy.pairs {
            scratch.pairs.clear();
            self.send_pairs(scratch);
        }
        if policy.keep[probe].tracks() {
            let matched = &scratch.matched[..self.vector.len()];
            vectorized!(self.output.level(), simd => {
                scratch.left_matched += if probe == Side::Left { count(matched) } else { 0 };
                if !policy.pairs {
                    scratch.pairs.of_kept(simd, matched, policy.keep[probe]);
                }
            });
            self.unsent = 0..scratch.pairs.len;
        }
    }
}
