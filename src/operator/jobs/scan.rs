//! Settles a table's own rows by their marks.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::{Bench, Job, Outcome, Restore};
use crate::array::batches::filter;
use crate::hashtable::Kept;
use crate::operator::probe;
use crate::plan::{Keep, Policy, Recipe};
use crate::probe::{Delivery, Marks, Settle, Sources};
use crate::side::Both;
use crate::spill::{Loader, Piece, Pile, Sink};
use crate::{Result, Side};

/// For batches that are in memory.
pub(in crate::operator) struct Scan {
    sources: Arc<Sources>,
    keep: Keep,
    marks: Arc<Marks>,
    batches: std::vec::IntoIter<Kept>,
    current: Option<(Settle, Kept)>,
}

impl Scan {
    pub fn new(
        recipe: &Recipe,
        side: Side,
        batches: &[Kept],
        marks: Arc<Marks>,
        delivery: &Delivery,
    ) -> Result<Self> {
        let sources = Sources::new(&recipe.shape, side, None, false, delivery.clone())?;
        Ok(Self {
            sources,
            keep: recipe.policy.keep[side],
            marks,
            batches: Vec::from(batches).into_iter(),
            current: None,
        })
    }
}

impl Job for Scan {
    fn step(&mut self, bench: &mut Bench) -> Result<Outcome> {
        if self.current.is_none() && self.keep.tracks() {
            let settle = |kept: &Kept| {
                Settle::new(
                    self.sources.clone(),
                    kept.batch.clone(),
                    kept.first,
                    self.marks.clone(),
                    self.keep,
                )
            };
            self.current = self.batches.next().map(|kept| (settle(&kept), kept));
        }
        let Some((settle, _)) = &mut self.current else { return Ok(Outcome::Done) };
        if settle.step(bench.scratch, &mut bench.outbox.joined)? {
            self.current = None;
        }
        Ok(Outcome::Continue)
    }
}

/// For a table that was evicted in the middle of a probe. Rows that were marked by then are settled.
/// The others must still meet the probe rows that came later.
pub(in crate::operator) struct Sift {
    /// It settles the table's side, and does nothing else.
    recipe: Arc<Recipe>,
    side: Side,
    sources: Arc<Sources>,
    marks: Arc<Marks>,
    loader: Loader,
    next_ordinal: usize,
    current: Option<Settle>,
    later_rows: Pile,
    sink: Sink,
    unmarked: Vec<Piece>,
    /// Only where a second match is an error.
    marked: Vec<Piece>,
}

impl Sift {
    pub fn job(
        probe: &probe::Shared,
        recipe: Arc<Recipe>,
        evicted: &Pile,
        later_rows: Pile,
        marks: Arc<Marks>,
    ) -> Result<Box<dyn Job>> {
        let side = probe.near.other();
        Ok(Box::new(Self {
            sources: Sources::new(&recipe.shape, side, None, false, probe.delivery.clone())?,
            recipe,
            side,
            marks,
            loader: evicted.loader(probe.context.morsel()),
            next_ordinal: 0,
            current: None,
            later_rows,
            sink: Sink::new(&probe.context.space),
            unmarked: Vec::new(),
            marked: Vec::new(),
        }))
    }
}

impl Job for Sift {
    fn step(&mut self, bench: &mut Bench) -> Result<Outcome> {
        let (space, policy) = (&bench.probe.context.space, self.recipe.policy);
        if let Some(settle) = &mut self.current {
            if settle.step(bench.scratch, &mut bench.outbox.joined)? {
                self.current = None;
            }
        } else if let Some(batch) = self.loader.next(space)? {
            let first = self.next_ordinal;
            self.next_ordinal += batch.num_rows();
            let mut flags = vec![0; batch.num_rows()];
            self.marks.read(first, &mut flags);
            let marked = BooleanBuffer::collect_bool(flags.len(), |row| flags[row] != 0);
            let wanted = [(!&marked, &mut self.unmarked)]
                .into_iter()
                .chain(policy.most_matches.map(|_| (marked, &mut self.marked)));
            for (rows, pieces) in wanted.filter(|(rows, _)| rows.count_set_bits() > 0) {
                pieces.push(self.sink.write(&filter(&batch, &rows, &space.recycler)?)?);
            }
            let keep = if policy.keep[self.side].emits(true) { Keep::Matched } else { Keep::Count };
            self.current = Some(Settle::new(self.sources.clone(), batch, first, self.marks.clone(), keep));
        } else {
            let no_more = Policy { keep: Both::from_fn(|_| Keep::Nothing), most_matches: Some(0), ..policy };
            for (policy, pieces) in [(policy, &mut self.unmarked), (no_more, &mut self.marked)] {
                let piles = Both::with(self.side, pieces.drain(..).collect(), self.later_rows.clone());
                bench.spawned.push(Restore::job(self.recipe.with_policy(policy), piles));
            }
            return Ok(Outcome::Done);
        }
        Ok(Outcome::Continue)
    }
}
