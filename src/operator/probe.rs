//! One pass over a table: what its lanes share.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::job_queue::JobQueue;
use super::table::{Contents, SideStatistics};
use super::{Context, Control, Lane, Table};
use crate::array::batches::BatchSize;
use crate::plan::{JoinPlan, JoinSpec};
use crate::probe::{MatchedBitmap, OutputConfig, ProbeScratch, ProbeTable};
use crate::spill::{Destination, PartitionBlocks, Partitioner, SpillBlock, SpilledPartition};
use crate::{Error, Phase, Result, Side};

/// How many lanes will feed a probe, and by which of them a row may leave.
#[derive(Clone, Copy, Debug)]
pub enum Lanes {
    /// A probe row leaves by the lane that it came in, also after a spill. `ordered` holds for each lane.
    Separate(usize),
    /// SpilledBuild rows leave by any lane, so each spilled partition is restored only once.
    /// The rows of an `ordered` join that must be sorted all leave by one lane, after all others.
    Pooled(usize),
}

impl Lanes {
    fn count(self) -> usize {
        let (Self::Separate(count) | Self::Pooled(count)) = self;
        count
    }

    pub(super) fn check(self) -> Result<()> {
        if self.count() == 0 { Err(Error::invalid("a probe needs at least one lane")) } else { Ok(()) }
    }
}

/// One pass over a table. Clones are handles to the same one.
#[derive(Clone)]
pub struct Probe(pub(super) Arc<ProbeShared>);

pub(super) struct ProbeShared {
    pub context: Arc<Context>,
    pub plan: Arc<JoinPlan>,
    pub table: Table,
    pub probe_side: Side,
    pub output_config: OutputConfig,
    pub queue: JobQueue,
    /// Whether each lane restores its own spilled rows.
    pub is_separate: bool,
    /// One separate lane does all the work as a pooled one would, so no helper may take its rows.
    pub takes_help: bool,
    pub lanes: usize,
    pub marks: Option<Arc<MatchedBitmap>>,
    state: Mutex<ProbeState>,
}

#[derive(Default)]
struct ProbeState {
    view: Option<Arc<View>>,
    opened: usize,
    ended: usize,
    scratches: usize,
    facts: SideStatistics,
    spilled: SpilledRows,
}

/// The table as lanes see it, until a host reclaims it.
pub(super) struct View {
    pub probe_table: Arc<ProbeTable>,
    /// Set if any probe rows must go to disk.
    pub routes: Option<(Partitioner, Vec<Destination>)>,
}

/// Probe rows that wait for the end.
#[derive(Default)]
pub(super) struct SpilledRows {
    /// For each partition, and then for the rows of a table that was evicted after its seal.
    pub partitions: PartitionBlocks,
    /// Right rows that may make a left row's mark unknown.
    pub witnesses: Vec<SpillBlock>,
}

impl SpilledRows {
    pub fn pile(&self, partition: usize) -> SpilledPartition {
        self.partitions.of(partition).iter().cloned().collect()
    }
}

impl Probe {
    pub(super) fn new(
        table: Table,
        context: Arc<Context>,
        plan: Arc<JoinPlan>,
        lanes: Lanes,
    ) -> Result<Self> {
        let build_side = table.0.projection.side;
        let marks = MatchedBitmap::new(
            &context.spill.budget,
            &table.0.contents()?.resident,
            &plan.direct,
            build_side,
        )?;
        context
            .control
            .record(|stats| stats.left_rows_matched = plan.direct.policy.keep.left.tracks().then_some(0));
        // Rows that are sorted into the build side's order belong to no lane.
        let is_separate =
            matches!(lanes, Lanes::Separate(2..)) && (build_side == Side::Right || plan.sorted.is_none());
        let (takes_help, lanes) = (!matches!(lanes, Lanes::Separate(1)), lanes.count());
        let (output_config, queue) = (context.output_config(lanes), JobQueue::default());
        Ok(Self(Arc::new(ProbeShared {
            context,
            plan,
            table,
            probe_side: build_side.other(),
            output_config,
            queue,
            is_separate,
            takes_help,
            lanes,
            marks,
            state: Mutex::default(),
        })))
    }

    /// The columns of the output.
    pub fn schema(&self) -> SchemaRef {
        self.0.plan.schema.clone()
    }

    /// The control of this join.
    pub fn control(&self) -> Control {
        self.0.context.control.clone()
    }

    /// The next of the declared lanes. The last one to end also returns the rows that wait for the end of the probe.
    pub fn lane(&self) -> Result<Lane> {
        let mut state = self.0.state.lock();
        if state.opened == self.0.lanes {
            return Err(Error::state(format!("all {} lanes of this probe have been opened", self.0.lanes)));
        }
        state.opened += 1;
        Ok(Lane::declared(self.0.clone()))
    }

    /// An optional lane without input, which shares the work that follows the last lane's end.
    /// It is `Blocked` until then. Once pulled, it must be pulled until it is `Finished`.
    /// Beside `Lanes::Separate(1)` it has nothing to do.
    pub fn helper(&self) -> Lane {
        Lane::helper(self.0.clone())
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.0.plan.sorted.is_some()
    }

    /// The batch size that gives one or two output batches, so that lanes share a large fan-out evenly.
    pub(crate) fn morsel(&self) -> Result<BatchSize> {
        Ok(self.0.morsel(&*self.0.view()?, true))
    }
}

impl ProbeShared {
    pub fn morsel(&self, view: &View, by_fan_out: bool) -> BatchSize {
        let (size, statistics) = (self.context.morsel(), view.probe_table.table.statistics);
        let spec = &view.probe_table.spec;
        let expands = by_fan_out && (spec.policy.pairs || spec.condition.is_some());
        let mut fan_out = if expands { statistics.keyed_rows / statistics.distinct.max(1) } else { 1 };
        if fan_out > 2 {
            // Rows that find nothing give nothing. Until that is known, all are taken to find their key.
            self.context.control.record(|stats| {
                fan_out =
                    (fan_out as f64 * (stats.lookups_found + 1) as f64 / (stats.lookups + 1) as f64) as usize;
            });
        }
        if view.routes.is_some() && fan_out <= 2 {
            return self.context.spill.morsel;
        }
        BatchSize { rows: (2 * size.rows / fan_out.max(2)).max(1), ..size }
    }

    pub fn view(&self) -> Result<Arc<View>> {
        let mut state = self.state.lock();
        if let Some(view) = &state.view {
            return Ok(view.clone());
        }
        let contents = self.table.0.contents()?;
        let spec = self.spec(&contents).clone();
        let probe_table = ProbeTable::new(
            contents.resident.clone(),
            spec,
            self.probe_side,
            self.marks.clone(),
            &self.output_config,
        )?;
        let routes = contents.has_spilled().then(|| {
            let whole = || Partitioner::new(&self.context.spill, self.table.key_types().clone(), 1, 0, 0);
            let partitioner =
                contents.spilled.as_ref().map_or_else(whole, |spilled| spilled.partitioner.clone());
            let destination = |partition: usize| match &contents.spilled {
                Some(spilled) if spilled.piles[partition].is_some() => {
                    Destination::Partition(partition as u16)
                }
                _ if contents.evicted.is_some() => Destination::Partition(partitioner.partitions() as u16),
                _ => Destination::Here,
            };
            let destinations = (0..partitioner.partitions()).map(destination).collect();
            (partitioner, destinations)
        });
        Ok(state.view.insert(Arc::new(View { probe_table, routes })).clone())
    }

    pub fn scratch(&self) -> Box<ProbeScratch> {
        let made = &mut self.state.lock().scratches;
        ProbeScratch::new(std::mem::replace(made, *made + 1))
    }

    pub fn forget_view(&self) {
        self.state.lock().view = None;
    }

    pub fn spec(&self, contents: &Contents) -> &Arc<JoinSpec> {
        self.plan.spec(self.probe_side.other(), contents.has_spilled())
    }

    /// Notes a batch of the probe side, and returns how many rows came before it.
    pub fn arrive(&self, rows: usize, has_null_key: bool) -> u64 {
        let facts = &mut self.state.lock().facts;
        facts.add(rows, has_null_key);
        facts.rows - rows as u64
    }

    /// They are complete whenever a left row is settled.
    pub fn right_facts(&self) -> SideStatistics {
        if self.probe_side == Side::Right { self.state.lock().facts } else { self.table.0.facts }
    }

    /// Ends a declared lane. The last one opens the shared queue, and is told so.
    pub fn end_lane(&self, rows: SpilledRows) -> Result<bool> {
        let mut state = self.state.lock();
        state.spilled.partitions.append(rows.partitions);
        state.spilled.witnesses.extend(rows.witnesses);
        state.ended += 1;
        if state.ended < self.lanes {
            return Ok(false);
        }
        let (spilled, view) = (std::mem::take(&mut state.spilled), state.view.take());
        drop((state, view));
        self.context.control.enter(Phase::Drain);
        self.open_backlog(&spilled)?;
        self.context.control.wake_all();
        Ok(true)
    }
}
