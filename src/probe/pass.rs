//! The one probe loop: a batch against a table, a stage at a time, for every kind of join.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBufferBuilder;

use super::emitter::{Emitter, Offer};
use super::finder::Finder;
use super::pairs::MOST_PAIRS;
use super::{Marks, Matching, Scratch};
use crate::array::raw::read;
use crate::hashtable::{Run, Store};
use crate::simd::{STAGE, count, vectorized};
use crate::{Error, Result, Side, types};

/// A step returns after about this many lookups and pairs, even with nothing to show for them.
const WORK_PER_STEP: usize = 256 * STAGE;

/// Which candidate pairs must be looked at.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    All,
    /// None: a found key settles all its rows.
    KeysOnly,
    /// Each near row's, until one matches. They come in rounds of a growing quota.
    UntilNearMatches,
    /// Those of far rows that have not matched yet.
    UntilFarMatches,
}

pub(crate) struct Pass {
    matching: Arc<Matching>,
    batch: RecordBatch,
    finder: Finder,
    search: Search,
    /// The limit on a left row's matches, unless the table rules out passing it.
    most_matches: Option<u8>,
    /// Whether near rows without a match come out padded, in their place among the pairs.
    pads: bool,
    output: Emitter,
    tested: Option<Emitter>,
    stage: Range<usize>,
    /// The rows of the stage before this one have had their padding.
    padded_rows: usize,
    is_settled: bool,
    quota: u32,
    /// The pairs in the scratch that the output has yet to take.
    unsent: Range<usize>,
}

impl Pass {
    pub fn new(matching: Arc<Matching>, batch: RecordBatch) -> Result<Self> {
        let Matching { table, recipe, near, .. } = &*matching;
        let (policy, is_unique) = (recipe.policy, table.store != Store::Runs);
        let search = match () {
            () if policy.visits_all_pairs() => Search::All,
            () if recipe.condition.is_none() => Search::KeysOnly,
            () if policy.tracks(*near) => Search::UntilNearMatches,
            () => Search::UntilFarMatches,
        };
        let repeats = !is_unique && table.census.longest_run > 1;
        Ok(Self {
            finder: Finder::new(&matching, &batch)?,
            search,
            most_matches: policy.most_matches.filter(|&most| most == 0 || repeats || *near == Side::Right),
            pads: policy.pads(near.other()),
            output: Emitter::new(matching.output.clone(), batch.clone(), repeats && policy.pairs),
            tested: matching.tested.clone().map(|sources| Emitter::new(sources, batch.clone(), repeats)),
            stage: 0..0,
            padded_rows: 0,
            is_settled: true,
            quota: 1,
            unsent: 0..0,
            matching,
            batch,
        })
    }

    /// Does a bounded amount of work, perhaps adding joined rows to `out`. Says whether the pass has ended.
    pub fn step(&mut self, scratch: &mut Scratch, out: &mut Vec<RecordBatch>) -> Result<bool> {
        let mut work = 0;
        while work < WORK_PER_STEP {
            if !self.unsent.is_empty() {
                self.unsent.start += self.output.append(self.offer(scratch, self.unsent.clone()))?;
                if !self.unsent.is_empty() {
                    return self.output.flush(out).map(|()| false);
                }
            } else if !self.is_settled && !scratch.hits.remaining().is_empty() {
                self.expand(scratch);
                // A condition costs more than a lookup, and may be a host's.
                work += scratch.pairs.len * if self.tested.is_some() { 4 } else { 1 } + 64;
                self.consider(scratch)?;
            } else if !self.is_settled {
                self.settle(scratch);
            } else if self.stage.end < self.batch.num_rows() {
                work += STAGE * if self.tested.is_some() { 4 } else { 1 };
                self.start_stage(scratch)?;
            } else {
                return self.output.flush(out).map(|()| true);
            }
        }
        Ok(false)
    }

    fn offer<'a>(&self, scratch: &'a Scratch, range: Range<usize>) -> Offer<'a> {
        Offer {
            pairs: &scratch.pairs,
            range,
            first_row: self.stage.start,
            lookup: &scratch.lookup,
            matched: &scratch.matched,
        }
    }

    /// Whether a row without a key in the table can simply be paired with the padding row.
    fn pads_at_lookup(&self) -> bool {
        self.pads && self.tested.is_none() && self.most_matches.is_none()
    }

    fn start_stage(&mut self, scratch: &mut Scratch) -> Result<()> {
        self.stage = self.stage.end..self.batch.num_rows().min(self.stage.end + STAGE);
        (self.padded_rows, self.is_settled, self.quota) = (0, false, 1);
        let (table, len) = (&self.matching.table, self.stage.len());
        let Scratch { keys, lookup, hits, pairs, matched, .. } = scratch;
        self.finder.find(table, self.stage.clone(), keys, lookup);
        if self.tested.is_none() && self.most_matches.is_none() {
            *matched = lookup.found;
        } else {
            matched.fill(0);
        }
        hits.clear();
        let (level, padding) = (self.output.level(), self.pads_at_lookup().then(|| table.padding_row()));
        if self.search == Search::KeysOnly && self.matching.marks.is_none() {
            return Ok(());
        }
        if table.store != Store::Runs {
            vectorized!(level, simd => pairs.of_unique(simd, table, lookup, len, padding));
            return self.consider(scratch);
        }
        vectorized!(level, simd => {
            if let Some(padding) = padding {
                let rows = lookup.words.runs_mut().iter_mut().zip(&lookup.found);
                rows.for_each(|(run, &found)| *run = if found == 0 { Run::new(padding, 1) } else { *run });
                lookup.found.fill(1);
            }
            hits.list(simd, &lookup.found[..len]);
        });
        if let (Search::KeysOnly, Some(marks)) = (self.search, &self.matching.marks) {
            self.mark_runs(marks, scratch);
            scratch.hits.clear();
        }
        Ok(())
    }

    /// Marks all rows of each key that was found, but only the first time, so duplicates cost nothing.
    fn mark_runs(&self, marks: &Marks, scratch: &Scratch) {
        let table = &self.matching.table;
        let (rows, offset) = (table.stored_rows(), table.layout.ordinal.expect("marked rows have ordinals"));
        let ordinal = |row: usize| read::<u32>(rows.row(row), offset) as usize;
        let runs =
            || scratch.hits.remaining().iter().map(|&near| scratch.lookup.words.runs()[near as usize].rows());
        runs().for_each(|run| rows.prefetch(run.start));
        runs().for_each(|run| marks.set_run(run.map(ordinal)));
    }

    fn expand(&self, scratch: &mut Scratch) {
        let Matching { table, marks, .. } = &*self.matching;
        let Scratch { lookup, hits, pairs, .. } = scratch;
        if let (Search::UntilFarMatches, Some(marks)) = (self.search, marks) {
            return pairs.of_unmarked(hits, lookup.words.runs_mut(), marks);
        }
        let quota = (self.search == Search::UntilNearMatches).then_some(self.quota);
        let cold = (table.row_prefetch() > 0).then(|| table.stored_rows());
        vectorized!(self.output.level(), simd => pairs.of_runs(simd, hits, lookup.words.runs_mut(), quota, cold));
    }

    /// Takes the candidate pairs in the scratch through the condition, and acts on those that match.
    fn consider(&mut self, scratch: &mut Scratch) -> Result<()> {
        self.apply_condition(scratch)?;
        if let Some(most) = self.most_matches {
            self.limit_matches(most, scratch)?;
        }
        let Scratch { pairs, spare, matched, lookup, hits, lane, .. } = &mut *scratch;
        let Matching { table, recipe, near, marks, .. } = &*self.matching;
        if self.tested.is_some() && recipe.policy.tracks(*near) {
            pairs.near[..pairs.len].iter().for_each(|&near| matched[near as usize % STAGE] = 1);
        }
        if let (Some(marks), Some(offset)) = (marks, table.layout.ordinal) {
            let (far, padding) = (&pairs.far[..pairs.len], table.padding_row());
            let rows =
                table.rows(&lookup.words).pick(far).iter_ahead(std::mem::take(&mut pairs.far_prefetch));
            let (ordinals, mut len) = (&mut spare.far[..far.len()], 0);
            for (row, &number) in rows.zip(far) {
                ordinals[len] = read(row, offset);
                len += usize::from(number != padding);
            }
            marks.set_all(*lane, &mut ordinals[..len]);
            if self.search == Search::UntilFarMatches {
                far.iter().for_each(|&row| marks.retire(row));
            }
        }
        if self.search == Search::UntilNearMatches
            && table.store == Store::Runs
            && hits.remaining().is_empty()
        {
            hits.rewind(lookup, matched);
            self.quota = (2 * self.quota).min(MOST_PAIRS as u32);
        }
        if recipe.policy.pairs {
            self.send_pairs(scratch);
        }
        Ok(())
    }

    fn apply_condition(&mut self, scratch: &mut Scratch) -> Result<()> {
        let (mut pending, mut batches) = (0..scratch.pairs.len, Vec::new());
        let mut offer = self.offer(scratch, pending.clone());
        let (Some(tested), Some(condition)) = (&mut self.tested, &self.matching.recipe.condition) else {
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
        scratch.pairs.far_prefetch = 0;
        vectorized!(self.output.level(), simd => scratch.pairs.retain(simd, passed.as_slice()));
        Ok(())
    }

    fn limit_matches(&self, most: u8, scratch: &mut Scratch) -> Result<()> {
        let Scratch { pairs, matched, lookup, .. } = scratch;
        let Matching { table, marks, .. } = &*self.matching;
        for (&near, &far) in pairs.near[..pairs.len].iter().zip(&pairs.far) {
            let near_had_one = std::mem::replace(&mut matched[near as usize], 1) != 0;
            let left_had_one = match (self.matching.near, marks, table.layout.ordinal) {
                (Side::Right, Some(marks), Some(offset)) => {
                    marks.replace(read::<u32>(table.rows(&lookup.words).row(far as usize), offset) as usize)
                }
                _ => near_had_one,
            };
            if u8::from(left_had_one) >= most {
                return Err(self.second_match(self.stage.start + near as usize)?);
            }
        }
        Ok(())
    }

    fn second_match(&self, row: usize) -> Result<Error> {
        let Matching { recipe, near, .. } = &*self.matching;
        let keys = recipe.keys[*near].iter().zip(recipe.key_fields(Side::Left));
        let shown = keys.map(|(&key, field)| {
            Ok(format!("{} = {}", field.name(), types::shown(self.batch.column(key), row)?))
        });
        let key = shown.collect::<Result<Vec<_>>>()?.join(", ");
        Ok(Error::data(format!("a single join found more than one match for the left row with {key}")))
    }

    fn send_pairs(&mut self, scratch: &mut Scratch) {
        let Scratch { pairs, spare, hits, matched, .. } = scratch;
        if self.pads && !self.pads_at_lookup() {
            let expanded = hits.remaining().first().map_or(self.stage.len(), |&row| row as usize);
            spare.merge_padding(
                pairs,
                self.padded_rows..expanded,
                matched,
                self.matching.table.padding_row(),
            );
            std::mem::swap(pairs, spare);
            self.padded_rows = expanded;
        }
        self.unsent = 0..pairs.len;
    }

    /// Ends a stage, now that it is known which of its rows matched.
    fn settle(&mut self, scratch: &mut Scratch) {
        self.is_settled = true;
        let (policy, near) = (self.matching.recipe.policy, self.matching.near);
        if policy.pairs {
            scratch.pairs.clear();
            self.send_pairs(scratch);
        }
        if policy.keep[near].tracks() {
            let matched = &scratch.matched[..self.stage.len()];
            vectorized!(self.output.level(), simd => {
                scratch.left_matched += if near == Side::Left { count(matched) } else { 0 };
                if !policy.pairs {
                    scratch.pairs.of_kept(simd, matched, policy.keep[near]);
                }
            });
            self.unsent = 0..scratch.pairs.len;
        }
    }
}
