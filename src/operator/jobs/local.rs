//! A whole join of two piles on one lane, where the built one fits in memory.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::restore::Restore;
use super::{Bench, Job, Outcome, Scan};
use crate::Result;
use crate::hashtable::{Progress, Request, TableBuilder};
use crate::memory::Reservation;
use crate::operator::Context;
use crate::probe::{Marks, Matching, Pass};
use crate::spill::Loader;

pub(super) struct Local {
    join: Restore,
    request: Request,
    loader: Loader,
    state: State,
}

enum State {
    Loading(Vec<RecordBatch>, Reservation),
    Building(TableBuilder),
    Probing { matching: Arc<Matching>, pass: Option<Box<Pass>>, first_unmarked: usize },
}

impl Local {
    pub fn new(context: &Context, join: Restore, request: Request, reservation: Reservation) -> Self {
        let loader = join.piles[request.side].loader(context.morsel());
        Self { join, request, loader, state: State::Loading(Vec::new(), reservation) }
    }
}

impl Job for Local {
    fn step(&mut self, bench: &mut Bench) -> Result<Outcome> {
        let (context, recipe, far) = (&bench.probe.context, &self.join.recipe, self.request.side);
        match &mut self.state {
            State::Loading(batches, reservation) => match self.loader.next(&context.space)? {
                Some(batch) => batches.push(batch),
                None => {
                    let request = self.request.clone();
                    self.state = State::Building(TableBuilder::new(
                        request,
                        std::mem::take(batches),
                        reservation.split(usize::MAX),
                    ));
                }
            },
            State::Building(builder) => {
                if let Progress::Built(table) = builder.work()? {
                    context.control.record(|stats| stats.add_table(&table));
                    let marks = Marks::new(&context.space.budget, &table, recipe, far)?;
                    let matching = Matching::new(
                        table.into(),
                        recipe.clone(),
                        far.other(),
                        marks,
                        &bench.probe.delivery,
                    )?;
                    self.loader = self.join.piles[far.other()].loader(context.morsel());
                    self.state = State::Probing { matching, pass: None, first_unmarked: 0 };
                }
            }
            State::Probing { pass: slot @ Some(_), .. } => {
                if slot
                    .as_mut()
                    .map_or(Ok(true), |pass| pass.step(bench.scratch, &mut bench.outbox.joined))?
                {
                    *slot = None;
                }
            }
            State::Probing { matching, pass, first_unmarked } => {
                let only_marks = !recipe.policy.visits_all_pairs() && !recipe.policy.tracks(far.other());
                let all_marked = matching.marks.as_ref().filter(|_| only_marks).is_some_and(|marks| {
                    marks.next_clear(*first_unmarked).map(|clear| *first_unmarked = clear).is_none()
                });
                match (if all_marked { None } else { self.loader.next(&context.space)? }, &matching.marks) {
                    (Some(batch), _) => *pass = Some(Box::new(Pass::new(matching.clone(), batch)?)),
                    (None, Some(marks)) => {
                        let scan = Scan::new(
                            recipe,
                            far,
                            &matching.table.kept,
                            marks.clone(),
                            &bench.probe.delivery,
                        )?;
                        return Ok(Outcome::Become(Box::new(scan)));
                    }
                    (None, None) => return Ok(Outcome::Done),
                }
            }
        }
        Ok(Outcome::Continue)
    }
}
