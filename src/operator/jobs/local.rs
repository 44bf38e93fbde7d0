//! A whole join of two piles on one lane, where the built one fits in memory.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::restore::Restore;
use super::{Job, JobContext, Outcome, Scan};
use crate::Result;
use crate::hashtable::{Progress, TableBuilder, TableConfig};
use crate::memory::Reservation;
use crate::operator::Context;
use crate::probe::{BatchProbe, MatchedBitmap, ProbeTable};
use crate::spill::BlockReader;

pub(super) struct Local {
    join: Restore,
    config: TableConfig,
    reader: BlockReader,
    state: PartitionJoinState,
}

enum PartitionJoinState {
    Loading(Vec<RecordBatch>, Reservation),
    Building(TableBuilder),
    Probing { probe_table: Arc<ProbeTable>, pass: Option<Box<BatchProbe>>, first_unmarked: usize },
}

impl Local {
    pub fn new(context: &Context, join: Restore, config: TableConfig, reservation: Reservation) -> Self {
        let reader = join.piles[config.side].reader(context.morsel());
        Self { join, config, reader, state: PartitionJoinState::Loading(Vec::new(), reservation) }
    }
}

impl Job for Local {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        let (context, spec, build_side) = (&bench.probe.context, &self.join.spec, self.config.side);
        match &mut self.state {
            PartitionJoinState::Loading(batches, reservation) => match self.reader.next(&context.spill)? {
                Some(batch) => batches.push(batch),
                None => {
                    let config = self.config.clone();
                    self.state = PartitionJoinState::Building(TableBuilder::new(
                        config,
                        std::mem::take(batches),
                        reservation.split(usize::MAX),
                    ));
                }
            },
            PartitionJoinState::Building(builder) => {
                if let Progress::Built(table) = builder.work()? {
                    context.control.record(|stats| stats.add_table(&table));
                    let marks = MatchedBitmap::new(&context.spill.budget, &table, spec, build_side)?;
                    let probe_table = ProbeTable::new(
                        table.into(),
                        spec.clone(),
                        build_side.other(),
                        marks,
                        &bench.probe.output_config,
                    )?;
                    self.reader = self.join.piles[build_side.other()].reader(context.morsel());
                    self.state = PartitionJoinState::Probing { probe_table, pass: None, first_unmarked: 0 };
                }
            }
            PartitionJoinState::Probing { pass: slot @ Some(_), .. } => {
                if slot
                    .as_mut()
                    .map_or(Ok(true), |pass| pass.step(bench.scratch, &mut bench.outbox.joined))?
                {
                    *slot = None;
                }
            }
            PartitionJoinState::Probing { probe_table, pass, first_unmarked } => {
                let only_marks = !spec.policy.visits_all_pairs() && !spec.policy.tracks(build_side.other());
                let all_marked = probe_table.marks.as_ref().filter(|_| only_marks).is_some_and(|marks| {
                    marks.next_clear(*first_unmarked).map(|clear| *first_unmarked = clear).is_none()
                });
                match (if all_marked { None } else { self.reader.next(&context.spill)? }, &probe_table.marks)
                {
                    (Some(batch), _) => *pass = Some(Box::new(BatchProbe::new(probe_table.clone(), batch)?)),
                    (None, Some(marks)) => {
                        let scan = Scan::new(
                            spec,
                            build_side,
                            &probe_table.table.batches,
                            marks.clone(),
                            &bench.probe.output_config,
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
