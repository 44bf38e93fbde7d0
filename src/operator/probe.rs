//! One pass over a table: what its lanes share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::control::Reclaim;
use super::job_queue::{JobQueue, RunningJob};
use super::table::SideStatistics;
use super::{Context, Control, Lane, Table};
use crate::array::batches::BatchSize;
use crate::plan::{JoinPlan, JoinSpec};
use crate::probe::{MatchedBitmap, OutputConfig, ProbeScratch, ProbeTable};
use crate::spill::{PartitionBlocks, SpillBlock, SpilledBuild};
use crate::{Error, Phase, Result, Side};

/// How many lanes will feed a probe, and by which of them a row may leave.
#[derive(Clone, Copy, Debug)]
pub enum Lanes {
    /// A probe row leaves by the lane that it came in, also after a spill. `ordered` holds for each lane.
    Separate(usize),
    /// Spilled rows leave by any lane, so each spilled partition is restored only once.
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
///
/// Once the last handle is dropped, no more lanes can be opened. If some were not, the probe never ends: its
/// helpers fail with [`ErrorKind::State`](crate::ErrorKind), and so does the join if any rows wait for that end.
#[derive(Clone)]
pub struct Probe(Arc<ProbeHandle>);

struct ProbeHandle(Arc<ProbeShared>);

pub(super) struct ProbeShared {
    pub context: Arc<Context>,
    pub plan: Arc<JoinPlan>,
    pub table: Table,
    pub probe_side: Side,
    pub output_config: OutputConfig,
    /// The jobs that follow the end of the last lane.
    pub queue: JobQueue,
    /// Whether each lane restores its own spilled rows.
    pub is_separate: bool,
    /// One separate lane does all the work as a pooled one would, so no helper may take its rows.
    pub takes_help: bool,
    pub lanes: usize,
    /// Present if anything depends on which build rows matched.
    pub build_matches: Option<MatchedBitmap>,
    /// `None` until a lane needs it, and again after an eviction.
    target: Mutex<Option<Arc<ProbeTarget>>>,
    scratches: AtomicUsize,
    state: Mutex<ProbeState>,
}

#[derive(Default)]
struct ProbeState {
    opened: usize,
    ended: usize,
    /// Some declared lanes can never be opened.
    is_incomplete: bool,
    statistics: SideStatistics,
    spilled: SpilledProbeRows,
    /// A host may reclaim their tables.
    running_jobs: Vec<Weak<Mutex<RunningJob>>>,
}

/// The table as lanes see it, until a host reclaims some of it.
pub(super) struct ProbeTarget {
    pub table: Arc<ProbeTable>,
    pub spilled: Option<Arc<SpilledBuild>>,
}

/// Probe rows that wait for the end.
#[derive(Default)]
pub(super) struct SpilledProbeRows {
    pub partitions: PartitionBlocks,
    /// Right rows that may make a left row's mark unknown.
    pub null_aware: Vec<SpillBlock>,
}

impl Probe {
    pub(super) fn new(
        table: Table,
        context: Arc<Context>,
        plan: Arc<JoinPlan>,
        lanes: Lanes,
    ) -> Result<Self> {
        let (build_side, policy) = (table.0.side.config.side, plan.spec.policy);
        let rows = table.0.with_contents(|contents| Ok(contents.sealed_rows))?;
        let build_matches =
            policy.tracks(build_side).then(|| MatchedBitmap::new(&context.budget, rows, &plan.spec));
        context.control.record(|stats| stats.left_rows_matched = policy.keep.left.tracks().then_some(0));
        // Rows that are sorted into the build side's order belong to no lane.
        let is_separate = matches!(lanes, Lanes::Separate(2..))
            && (build_side == Side::Right || plan.sorted_spec.is_none());
        let shared = Arc::new(ProbeShared {
            output_config: context.output_config(lanes.count()),
            context,
            plan,
            table,
            probe_side: build_side.other(),
            queue: JobQueue::default(),
            is_separate,
            takes_help: !matches!(lanes, Lanes::Separate(1)),
            lanes: lanes.count(),
            build_matches: build_matches.transpose()?,
            target: Mutex::default(),
            scratches: 0.into(),
            state: Mutex::default(),
        });
        shared.context.control.add_holder(Arc::<ProbeShared>::downgrade(&shared));
        Ok(Self(Arc::new(ProbeHandle(shared))))
    }

    pub(super) fn shared(&self) -> &Arc<ProbeShared> {
        &self.0.0
    }

    /// The columns of the output.
    pub fn schema(&self) -> SchemaRef {
        self.shared().plan.schema.clone()
    }

    /// The control of this join.
    pub fn control(&self) -> Control {
        self.shared().context.control.clone()
    }

    /// The next of the declared lanes. The last one to end also returns the rows that wait for the end of the probe.
    pub fn lane(&self) -> Result<Lane> {
        let (shared, mut state) = (self.shared(), self.shared().state.lock());
        if state.opened == shared.lanes {
            return Err(Error::state(format!("all {} lanes of this probe have been opened", shared.lanes)));
        }
        state.opened += 1;
        Ok(Lane::declared(shared.clone()))
    }

    /// An optional lane without input, which shares the work that follows the last lane's end.
    /// It is `Blocked` until then. Once pulled, it must be pulled until it is `Finished`.
    /// Beside `Lanes::Separate(1)` it has nothing to do.
    pub fn helper(&self) -> Lane {
        Lane::helper(self.shared().clone())
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.shared().plan.sorted_spec.is_some()
    }

    /// The size of a morsel that gives one or two output batches, so that lanes share a large fan-out evenly.
    pub(crate) fn morsel(&self) -> Result<BatchSize> {
        let (shared, target) = (self.shared(), self.shared().target()?);
        let ProbeTable { table, spec, .. } = &*target.table;
        let mut fan_out = table.statistics.keyed_rows / table.statistics.distinct.max(1);
        if fan_out > 2 {
            // Rows that find nothing give nothing. Until that is known, all are taken to find their key.
            let (found, all) = shared.context.control.record(|stats| (stats.lookups_found, stats.lookups));
            fan_out = (fan_out as f64 * (found + 1) as f64 / (all + 1) as f64) as usize;
        }
        if fan_out <= 2 || !(spec.policy.pairs || spec.condition.is_some()) {
            return Ok(shared.morsel(&target));
        }
        let size = shared.context.join_morsel();
        Ok(BatchSize { rows: (2 * size.rows / fan_out).max(1), ..size })
    }
}

impl Drop for ProbeHandle {
    fn drop(&mut self) {
        let (probe, mut state) = (&self.0, self.0.state.lock());
        if state.opened < probe.lanes {
            state.is_incomplete = true;
            let waits_for_end =
                probe.needs_all_probe_rows() || (state.ended > 0 && probe.has_pooled_rows(&state));
            drop(state);
            if waits_for_end {
                probe.context.control.fail(probe.incomplete());
            }
            probe.context.control.wake_all();
        }
    }
}

impl ProbeShared {
    pub fn morsel(&self, target: &ProbeTarget) -> BatchSize {
        if target.spilled.is_some() { self.context.morsel() } else { self.context.join_morsel() }
    }

    pub fn target(&self) -> Result<Arc<ProbeTarget>> {
        if let Some(target) = &*self.target.lock() {
            return Ok(target.clone());
        }
        self.table.0.with_contents(|contents| {
            let mut target = self.target.lock();
            if let Some(made_meanwhile) = &*target {
                return Ok(made_meanwhile.clone());
            }
            let matches = self.build_matches.as_ref().map(|all| all.of_rows(contents.ordinals.as_ref()));
            let (table, spec) = (contents.resident.clone(), self.spec(contents.has_spilled()).clone());
            let table = ProbeTable::new(table, spec, self.probe_side, matches, &self.output_config)?;
            Ok(target.insert(Arc::new(ProbeTarget { table, spilled: contents.spilled.clone() })).clone())
        })
    }

    pub fn forget_target(&self) {
        *self.target.lock() = None;
    }

    pub fn scratch(&self) -> Box<ProbeScratch> {
        ProbeScratch::new(self.scratches.fetch_add(1, Relaxed))
    }

    pub fn spec(&self, has_spilled: bool) -> &Arc<JoinSpec> {
        self.plan.spec_for(self.probe_side.other(), has_spilled)
    }

    /// Whether build rows come out by whether they matched, so that a lost probe row would give wrong ones.
    pub fn needs_all_probe_rows(&self) -> bool {
        let keep = self.plan.spec.policy.keep[self.probe_side.other()];
        keep.emits(true) || keep.emits(false)
    }

    /// Whether lanes that have ended left rows for the last one to return.
    fn has_pooled_rows(&self, state: &ProbeState) -> bool {
        !self.is_separate && (!state.spilled.partitions.is_empty() || self.queue.has_deferred_rows())
    }

    fn incomplete(&self) -> Error {
        Error::state(format!("the probe was dropped before all of its {} lanes were opened", self.lanes))
    }

    /// Fails if the last lane will never end.
    pub fn check_complete(&self) -> Result<()> {
        if self.state.lock().is_incomplete { Err(self.incomplete()) } else { Ok(()) }
    }

    /// Notes a batch of the probe side, and returns how many rows came before it.
    pub fn add_probe_rows(&self, rows: usize, has_null_key: bool) -> u64 {
        let statistics = &mut self.state.lock().statistics;
        statistics.add(rows, has_null_key);
        statistics.rows - rows as u64
    }

    /// They are complete by the time that any left row comes out on its own.
    pub fn right_statistics(&self) -> SideStatistics {
        if self.probe_side == Side::Right { self.state.lock().statistics } else { self.table.0.statistics }
    }

    pub fn note_running(&self, job: &Arc<Mutex<RunningJob>>) {
        let jobs = &mut self.state.lock().running_jobs;
        jobs.retain(|job| job.strong_count() > 0);
        jobs.push(Arc::downgrade(job));
    }

    /// Ends a declared lane. The last one opens the shared queue, and is told so.
    pub fn end_lane(&self, rows: SpilledProbeRows) -> Result<bool> {
        let mut state = self.state.lock();
        state.spilled.partitions.append(rows.partitions);
        state.spilled.null_aware.extend(rows.null_aware);
        state.ended += 1;
        if state.is_incomplete && self.has_pooled_rows(&state) {
            return Err(self.incomplete());
        }
        if state.ended < self.lanes {
            return Ok(false);
        }
        let spilled = std::mem::take(&mut state.spilled);
        drop(state);
        self.forget_target();
        self.context.control.enter(Phase::Drain);
        self.open_queue(&spilled)?;
        self.context.control.wake_all();
        Ok(true)
    }
}

impl Reclaim for ProbeShared {
    fn reclaim(&self, bytes: usize) -> Result<usize> {
        let jobs: Vec<_> = self.state.lock().running_jobs.iter().filter_map(Weak::upgrade).collect();
        // The lock waits for the end of the job's step.
        Ok(jobs.iter().fold(
            0,
            |freed, job| if freed < bytes { freed + job.lock().job.release_memory() } else { freed },
        ))
    }
}
