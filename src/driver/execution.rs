//! Takes one join through its stages, on the thread that reads its output.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::RecordBatch;

use super::Input;
use super::building::{BuildWork, make_table};
use super::probing::OutputReader;
use super::source::{MorselSource, choose_build_side};
use super::workers::Workers;
use crate::operator::{Build, Context, Lanes, Table};
use crate::plan::JoinPlan;
use crate::side::Both;
use crate::{Options, Phase, Result, Side};

pub(super) struct Execution {
    context: Arc<Context>,
    plan: Arc<JoinPlan>,
    options: Options,
    /// Made at the first read, from when the caller's time alone is counted.
    workers: Option<Workers>,
    stage: Stage,
    sources: Both<MorselSource>,
}

/// A stage can stop to wait for the join that feeds this one, and is then run again.
enum Stage {
    ChoosingBuildSide,
    Building(Side, Arc<BuildWork>),
    /// A reusable table starts here, as the right side.
    Built(Side, Table),
    /// With the probe side.
    Probing(Side, OutputReader),
    Stopped,
}

impl Execution {
    pub fn new(
        context: Arc<Context>,
        plan: Arc<JoinPlan>,
        options: Options,
        inputs: Both<Input>,
        reused: Option<Table>,
    ) -> Self {
        let sources = Both {
            left: MorselSource::new(inputs.left, plan.projection.left.clone()),
            right: MorselSource::new(inputs.right, plan.projection.right.clone()),
        };
        let stage = reused.map_or(Stage::ChoosingBuildSide, |table| Stage::Built(Side::Right, table));
        Self { context, plan, options, workers: None, stage, sources }
    }

    pub fn inputs(&mut self) -> [&mut Input; 2] {
        [&mut self.sources.left.input, &mut self.sources.right.input]
    }

    /// The next output batch. `check` runs between steps, and ends the work with its error.
    pub fn next(
        &mut self,
        deadline: Option<Instant>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<RecordBatch>> {
        let Self { context, plan, options, workers, stage, sources } = self;
        let known_rows =
            || Side::BOTH.into_iter().filter_map(|side| sources[side].size()).fold(0, u64::saturating_add);
        let workers = workers.get_or_insert_with(|| Workers::new(context, known_rows()));
        loop {
            *stage = match stage {
                Stage::ChoosingBuildSide => {
                    context.control.enter(Phase::Build);
                    let side = choose_build_side(context, options, sources)?;
                    Stage::Building(
                        side,
                        BuildWork::start(Build::planned(context.clone(), plan.clone(), side)?, workers),
                    )
                }
                Stage::Building(side, work) => {
                    let (built, other) = sources.split(*side);
                    let table = make_table(work, built, workers, &mut || {
                        other.input.run_hooks().and_then(|()| check())
                    })?;
                    context.control.record(|stats| {
                        stats.needed_memory_bytes = other.limit_with_read_ahead(stats.needed_memory_bytes)
                    });
                    Stage::Built(*side, table)
                }
                Stage::Built(side, table) => {
                    let probe = table.start(context.clone(), plan.clone(), Lanes::Pooled(context.threads))?;
                    Stage::Probing(side.other(), OutputReader::start(probe, context.clone(), workers)?)
                }
                Stage::Probing(side, reader) => {
                    let (probed, other) = sources.split(*side);
                    return reader.next(probed, workers, deadline, &mut || {
                        other.input.run_hooks().and_then(|()| check())
                    });
                }
                Stage::Stopped => return Ok(None),
            };
        }
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        // Cancelling cuts the workers' steps short, and keeps dropped lanes from starting more work.
        if self.context.control.phase() != Phase::Done {
            self.context.control.cancel_alone();
        }
        // An input may close only when no worker holds its batches.
        (self.workers, self.stage) = (None, Stage::Stopped);
        self.inputs().into_iter().for_each(Input::close);
    }
}
