//! The one probe loop: a batch against a table, a vector at a time, for every kind of join.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBufferBuilder;

use super::batch_builder::{BatchBuilder, PairSlice};
use super::key_lookup::KeyLookup;
use super::matched::MatchedBitmap;
use super::pairs::MAX_PAIRS;
use super::scratch::ProbeScratch;
use super::sources::{ColumnSources, OutputConfig};
use crate::array::read;
use crate::hashtable::{HashTable, Run, TableKind};
use crate::plan::JoinSpec;
use crate::simd::{VECTOR_SIZE, count, vectorized};
use crate::{Error, Result, Side, types};

/// A step returns after about this many lookups and pairs, even with nothing to show for them.
const WORK_PER_STEP: usize = 256 * VECTOR_SIZE;

/// A table, and the join that it is probed for. All lanes share it.
pub(crate) struct ProbeTable {
    pub table: Arc<HashTable>,
    pub spec: Arc<JoinSpec>,
    pub probe_side: Side,
    /// Present if anything depends on which build rows matched.
    pub build_matches: Option<MatchedBitmap>,
    output_sources: Arc<ColumnSources>,
    condition_sources: Option<Arc<ColumnSources>>,
}

impl ProbeTable {
    pub fn new(
        table: Arc<HashTable>,
        spec: Arc<JoinSpec>,
        probe_side: Side,
        build_matches: Option<MatchedBitmap>,
        output: &OutputConfig,
    ) -> Result<Arc<Self>> {
        let (shown, pads) = (spec.policy.pairs.then_some(&table), spec.policy.pads(probe_side.other()));
        let output_sources = ColumnSources::new(&spec.output, probe_side, shown, pads, output.clone())?;
        let condition_sources = spec.condition.as_ref().map(|condition| {
            let output = OutputConfig { max_rows: MAX_PAIRS, ..output.clone() };
            ColumnSources::new(&condition.columns, probe_side, Some(&table), false, output)
        });
        Ok(Arc::new(Self {
            build_matches: build_matches.map(|matches| matches.for_table(&table, &spec)).transpose()?,
            condition_sources: condition_sources.transpose()?,
            output_sources,
            table,
            spec,
            probe_side,
        }))
    }
}

/// Which candidate pairs must be looked at.
#[derive(Clone, Copy, PartialEq)]
enum PairSearch {
    All,
    /// None: without a condition, a found key shows that all its rows match.
    KeysOnly,
    /// Each probe row's, until one matches. They come in rounds of a doubling quota.
    UntilProbeMatches,
    /// Those of build rows that have not matched yet.
    UntilBuildMatches,
}

/// How far the current vector is.
enum VectorState {
    /// Its keys are looked up, and its candidates are being expanded.
    Expanding {
        /// The rows before this one have had their padded pair, if they need one.
        padded_rows: usize,
        /// The most pairs that a probe row gives in this round of [`PairSearch::UntilProbeMatches`].
        quota: u32,
    },
    Ended,
}

/// One batch on its way through a table.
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
    /// Gathers the columns that the condition reads.
    tested: Option<BatchBuilder>,
    vector: Range<usize>,
    state: VectorState,
    /// The pairs in the scratch that the output has yet to take.
    unsent: Range<usize>,
}

impl BatchProbe {
    pub fn new(probe_table: Arc<ProbeTable>, batch: RecordBatch) -> Result<Self> {
        let ProbeTable { table, spec, probe_side, output_sources, condition_sources, .. } = &*probe_table;
        let policy = spec.policy;
        let search = match () {
            () if policy.visits_all_pairs() => PairSearch::All,
            () if spec.condition.is_none() => PairSearch::KeysOnly,
            () if policy.tracks(*probe_side) => PairSearch::UntilProbeMatches,
            () => PairSearch::UntilBuildMatches,
        };
        let repeats = table.kind == TableKind::Runs && table.statistics.longest_run > 1;
        Ok(Self {
            key_lookup: KeyLookup::new(&table.types, &batch, &spec.keys[*probe_side], *probe_side)?,
            search,
            max_matches: policy.max_matches.filter(|&max| max == 0 || repeats || *probe_side == Side::Right),
            pads: policy.pads(probe_side.other()),
            output: BatchBuilder::new(output_sources.clone(), batch.clone(), repeats && policy.pairs),
            tested: condition_sources
                .clone()
                .map(|sources| BatchBuilder::new(sources, batch.clone(), repeats)),
            vector: 0..0,
            state: VectorState::Ended,
            unsent: 0..0,
            probe_table,
            batch,
        })
    }

    /// Does a bounded amount of work, perhaps adding joined rows to `out`. Says whether the batch has ended.
    pub fn step(&mut self, scratch: &mut ProbeScratch, out: &mut Vec<RecordBatch>) -> Result<bool> {
        // A condition costs more than a lookup, and may be a host's.
        let (mut work, cost) = (0, if self.tested.is_some() { 4 } else { 1 });
        while work < WORK_PER_STEP {
            match self.state {
                _ if !self.unsent.is_empty() => {
                    self.unsent.start += self.output.append(self.pair_slice(scratch, self.unsent.clone()))?;
                    if !self.unsent.is_empty() {
                        return self.output.flush(out).map(|()| false);
                    }
                }
                VectorState::Expanding { .. } if scratch.candidates.remaining().is_empty() => {
                    self.end_vector(scratch)
                }
                VectorState::Expanding { quota, .. } => {
                    self.expand(scratch, quota);
                    work += scratch.pairs.len * cost + 64;
                    self.test_and_emit(scratch)?;
                }
                VectorState::Ended if self.vector.end < self.batch.num_rows() => {
                    work += VECTOR_SIZE * cost;
                    self.start_vector(scratch)?;
                }
                VectorState::Ended => return self.output.flush(out).map(|()| true),
            }
        }
        Ok(false)
    }

    fn pair_slice<'a>(&self, scratch: &'a ProbeScratch, range: Range<usize>) -> PairSlice<'a> {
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
        self.state = VectorState::Expanding { padded_rows: 0, quota: 1 };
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
        if self.search == PairSearch::KeysOnly && self.probe_table.build_matches.is_none() {
            return Ok(());
        }
        if table.kind != TableKind::Runs {
            vectorized!(level, simd => pairs.of_unique(simd, table, lookup, len, padding));
            return self.test_and_emit(scratch);
        }
        vectorized!(level, simd => {
            if let Some(padding) = padding {
                let rows = lookup.values.runs_mut().iter_mut().zip(&lookup.found);
                rows.for_each(|(run, &found)| *run = if found == 0 { Run::new(padding, 1) } else { *run });
                lookup.found.fill(1);
            }
            candidates.list(simd, &lookup.found[..len]);
        });
        if let (PairSearch::KeysOnly, Some(build_matches)) = (self.search, &self.probe_table.build_matches) {
            self.set_runs_matched(build_matches, scratch);
            scratch.candidates.clear();
        }
        Ok(())
    }

    /// Sets all rows of each key that was found, but only the first time, so duplicates cost nothing.
    fn set_runs_matched(&self, build_matches: &MatchedBitmap, scratch: &ProbeScratch) {
        let table = &self.probe_table.table;
        let (rows, offset) = (table.stored_rows(), table.layout.ordinal.expect("tracked rows have ordinals"));
        let ordinal = |row: usize| read::<u32>(rows.row(row), offset) as usize;
        let runs = || {
            scratch
                .candidates
                .remaining()
                .iter()
                .map(|&probe| scratch.lookup.values.runs()[probe as usize].rows())
        };
        runs().for_each(|run| rows.prefetch(run.start));
        runs().for_each(|run| build_matches.set_run(run.map(ordinal)));
    }

    fn expand(&self, scratch: &mut ProbeScratch, quota: u32) {
        let ProbeTable { table, build_matches, .. } = &*self.probe_table;
        let ProbeScratch { lookup, candidates, pairs, .. } = scratch;
        if let (PairSearch::UntilBuildMatches, Some(build_matches)) = (self.search, build_matches) {
            return pairs.of_unmatched(candidates, lookup.values.runs_mut(), build_matches);
        }
        let quota = (self.search == PairSearch::UntilProbeMatches).then_some(quota);
        let uncached = (table.row_prefetch() > 0).then(|| table.stored_rows());
        vectorized!(self.output.level(), simd => pairs.of_runs(simd, candidates, lookup.values.runs_mut(), quota, uncached));
    }

    /// Takes the candidate pairs in the scratch through the condition, and acts on those that match.
    fn test_and_emit(&mut self, scratch: &mut ProbeScratch) -> Result<()> {
        self.apply_condition(scratch)?;
        if let Some(max) = self.max_matches {
            self.limit_matches(max, scratch)?;
        }
        let ProbeScratch { pairs, spare, matched, lookup, candidates, lane, .. } = &mut *scratch;
        let ProbeTable { table, spec, probe_side, build_matches, .. } = &*self.probe_table;
        if self.tested.is_some() && spec.policy.tracks(*probe_side) {
            pairs.probe[..pairs.len].iter().for_each(|&probe| matched[probe as usize % VECTOR_SIZE] = 1);
        }
        if let (Some(build_matches), Some(offset)) = (build_matches, table.layout.ordinal) {
            let (build, padding) = (&pairs.build[..pairs.len], table.padding_row());
            let rows =
                table.rows(&lookup.values).pick(build).iter_ahead(std::mem::take(&mut pairs.build_prefetch));
            let (ordinals, mut len) = (&mut spare.build[..build.len()], 0);
            for (row, &number) in rows.zip(build) {
                ordinals[len] = read(row, offset);
                len += usize::from(number != padding);
            }
            build_matches.set_all(*lane, &mut ordinals[..len]);
            if self.search == PairSearch::UntilBuildMatches {
                build.iter().for_each(|&row| build_matches.skip(row));
            }
        }
        if self.search == PairSearch::UntilProbeMatches
            && table.kind == TableKind::Runs
            && candidates.remaining().is_empty()
            && let VectorState::Expanding { quota, .. } = &mut self.state
        {
            candidates.rewind(lookup, matched);
            *quota = (2 * *quota).min(MAX_PAIRS as u32);
        }
        if spec.policy.pairs {
            self.send_pairs(scratch);
        }
        Ok(())
    }

    fn apply_condition(&mut self, scratch: &mut ProbeScratch) -> Result<()> {
        let (mut pending, mut batches) = (0..scratch.pairs.len, Vec::new());
        let mut pair_slice = self.pair_slice(scratch, pending.clone());
        let (Some(tested), Some(condition)) = (&mut self.tested, &self.probe_table.spec.condition) else {
            return Ok(());
        };
        let mut passed = BooleanBufferBuilder::new(pending.len());
        while !pending.is_empty() {
            pair_slice.range = pending.clone();
            pending.start += tested.append(pair_slice.clone())?;
            tested.flush(&mut batches)?;
            for pairs in batches.drain(..) {
                passed.append_buffer(&condition.test(&pairs)?);
            }
        }
        scratch.pairs.build_prefetch = 0;
        vectorized!(self.output.level(), simd => scratch.pairs.retain(simd, passed.as_slice()));
        Ok(())
    }

    fn limit_matches(&self, max: u8, scratch: &mut ProbeScratch) -> Result<()> {
        let ProbeScratch { pairs, matched, lookup, .. } = scratch;
        let ProbeTable { table, build_matches, .. } = &*self.probe_table;
        for (&probe, &build) in pairs.probe[..pairs.len].iter().zip(&pairs.build) {
            let probe_had_one = std::mem::replace(&mut matched[probe as usize], 1) != 0;
            let left_had_one = match (self.probe_table.probe_side, build_matches, table.layout.ordinal) {
                (Side::Right, Some(build_matches), Some(offset)) => {
                    build_matches
                        .replace(read::<u32>(table.rows(&lookup.values).row(build as usize), offset) as usize)
                }
                _ => probe_had_one,
            };
            if u8::from(left_had_one) >= max {
                return Err(self.second_match(self.vector.start + probe as usize)?);
            }
        }
        Ok(())
    }

    fn second_match(&self, row: usize) -> Result<Error> {
        let ProbeTable { spec, probe_side, .. } = &*self.probe_table;
        let keys = spec.keys[*probe_side].iter().zip(spec.key_fields(Side::Left));
        let shown = keys.map(|(&key, field)| {
            Ok(format!("{} = {}", field.name(), types::display_value(self.batch.column(key), row)?))
        });
        let key = shown.collect::<Result<Vec<_>>>()?.join(", ");
        Ok(Error::data(format!("a single join found more than one match for the left row with {key}")))
    }

    fn send_pairs(&mut self, scratch: &mut ProbeScratch) {
        let ProbeScratch { pairs, spare, candidates, matched, .. } = scratch;
        if self.pads
            && !self.pads_at_lookup()
            && let VectorState::Expanding { padded_rows, .. } = &mut self.state
        {
            let expanded = candidates.remaining().first().map_or(self.vector.len(), |&row| row as usize);
            spare.merge_padding(pairs, *padded_rows..expanded, matched, self.probe_table.table.padding_row());
            std::mem::swap(pairs, spare);
            *padded_rows = expanded;
        }
        self.unsent = 0..pairs.len;
    }

    /// Ends a vector, now that it is known which of its rows matched.
    fn end_vector(&mut self, scratch: &mut ProbeScratch) {
        let (policy, probe_side) = (self.probe_table.spec.policy, self.probe_table.probe_side);
        if policy.pairs {
            scratch.pairs.clear();
            self.send_pairs(scratch);
        }
        if policy.keep[probe_side].tracks() {
            let matched = &scratch.matched[..self.vector.len()];
            vectorized!(self.output.level(), simd => {
                scratch.left_matched += if probe_side == Side::Left { count(matched) } else { 0 };
                if !policy.pairs {
                    scratch.pairs.of_kept(simd, matched, policy.keep[probe_side]);
                }
            });
            self.unsent = 0..scratch.pairs.len;
        }
        self.state = VectorState::Ended;
    }
}
