//! Makes a pair of piles smaller: by another round of partitioning, or by dropping duplicate keys.

use std::collections::HashSet;

use arrow_array::ArrayRef;
use arrow_row::{RowConverter, SortField};

use super::restore::{Remedy, Restore};
use super::{Bench, Job, Outcome};
use crate::array::batches::select;
use crate::key::KeyTypes;
use crate::operator::Context;
use crate::side::Both;
use crate::spill::{Destination, Loader, Partitioned, Piece, Router, Sink, Spool};
use crate::{Result, Side};

pub(super) struct Split {
    whole: Restore,
    router: Router,
    /// The side that should come to fit.
    smaller: Side,
    side: Side,
    loader: Loader,
    spool: Spool,
    parts: Both<Partitioned>,
}

impl Split {
    pub fn new(context: &Context, whole: Restore, router: Router, smaller: Side) -> Self {
        let (loader, parts) = (whole.piles.left.loader(context.space.morsel), Both::default());
        Self { whole, router, smaller, side: Side::Left, loader, spool: Spool::new(&context.space, 1), parts }
    }
}

impl Job for Split {
    fn step(&mut self, bench: &mut Bench) -> Result<Outcome> {
        let (context, side, recipe) = (&bench.probe.context, self.side, &self.whole.recipe);
        if let Some(batch) = self.loader.next(&context.space)? {
            // Rows that stay here are dropped.
            let unusable =
                if recipe.policy.keep[side].emits(false) { Destination::Anywhere } else { Destination::Here };
            let routed = self.router.route(
                &context.space,
                &batch,
                (side, &recipe.keys[side]),
                &self.router.identity(),
                unusable,
            )?;
            return self.spool.add(&batch, &routed).map(|()| Outcome::Continue);
        }
        self.parts[side] = self.spool.take_pieces()?;
        if side == Side::Left {
            (self.side, self.loader) = (Side::Right, self.whole.piles.right.loader(context.space.morsel));
            return Ok(Outcome::Continue);
        }
        let round = self.whole.round + 1;
        context.control.record(|stats| {
            stats.spilled_partitions += self.router.partitions() as u64;
            stats.spill_rounds = stats.spill_rounds.max(round as u64 + 1);
        });
        for partition in 0..self.router.partitions() {
            let piles = Both::from_fn(|side| self.parts[side].take(partition));
            let has_shrunk = piles[self.smaller].rows < self.whole.piles[self.smaller].rows * 15 / 16;
            let remedy = if has_shrunk { Remedy::Split } else { Remedy::Distinct };
            bench.spawned.push(Box::new(Restore { recipe: recipe.clone(), piles, round, remedy }));
        }
        Ok(Outcome::Done)
    }
}

/// Keeps one row for each key in each morsel. A hot key then shrinks to almost nothing,
/// where joining in chunks would read its every row once for each chunk.
pub(super) struct Distinct {
    whole: Restore,
    side: Side,
    types: KeyTypes,
    loader: Loader,
    sink: Sink,
    kept: Vec<Piece>,
}

impl Distinct {
    pub fn new(context: &Context, whole: Restore, side: Side, types: KeyTypes) -> Self {
        let loader = whole.piles[side].loader(context.morsel());
        Self { whole, side, types, loader, sink: Sink::new(&context.space), kept: Vec::new() }
    }
}

impl Job for Distinct {
    fn step(&mut self, bench: &mut Bench) -> Result<Outcome> {
        let space = &bench.probe.context.space;
        let Some(batch) = self.loader.next(space)? else {
            let mut smaller = Restore { remedy: Remedy::Chunks, ..self.whole.clone() };
            smaller.piles[self.side] = self.kept.drain(..).collect();
            return Ok(Outcome::Become(Box::new(smaller)));
        };
        let keys = self.types.conform(&batch, &self.whole.recipe.keys[self.side], self.side)?;
        let fits = |&row: &u32| {
            keys.iter().all(|key| key.misfits.as_ref().is_none_or(|misfits| !misfits.value(row as usize)))
        };
        let mut rows: Vec<u32> = (0..batch.num_rows() as u32).filter(fits).collect();
        let values: Vec<ArrayRef> = keys.iter().map(|key| key.values.clone()).collect();
        if values.is_empty() {
            rows.truncate(1);
        } else {
            let fields = values.iter().map(|array| SortField::new(array.data_type().clone())).collect();
            let (encoded, mut seen) = (RowConverter::new(fields)?.convert_columns(&values)?, HashSet::new());
            rows.retain(|&row| seen.insert(encoded.row(row as usize)));
        }
        if !rows.is_empty() {
            self.kept.push(self.sink.write(&select(&batch, &rows, &space.recycler)?)?);
        }
        Ok(Outcome::Continue)
    }
}
