//! The first two states of a join: buffering the build side, and making its table.

use std::sync::Arc;
use std::task::Waker;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::{Mutex, RwLock};

use super::control::Reclaim;
use super::table::{BuildSide, Purpose, SideStatistics};
use super::{Context, Control, Step, Table};
use crate::array::Accuracy;
use crate::array::batches::{Coalescer, Morsel, compact};
use crate::error::contain;
use crate::hashtable::{BuildProgress, HashTable, TableBuilder, TableConfig};
use crate::plan::{JoinPlan, Projection, null_keys};
use crate::side::Both;
use crate::spill::{BufferedRows, BuildBuffer, SpilledBuild, TableContents, max_partitions};
use crate::{Error, Options, Phase, Result, Side};

/// A table in the making. Clones are handles to the same one.
#[derive(Clone)]
pub struct Build(Arc<BuildShared>);

struct BuildShared {
    side: Arc<BuildSide>,
    /// Whether every row carries its number, and not just those that spill.
    is_numbered: bool,
    arrivals: Mutex<Arrivals>,
    /// Pushes and tasks hold it for reading, so that a change of state waits for them.
    state: RwLock<BuildState>,
}

#[derive(Default)]
struct Arrivals {
    statistics: SideStatistics,
    coalescer: Coalescer,
}

enum BuildState {
    /// Rows are coming in or, once the buffer is closed, the last of them are being spilled.
    Buffering(Box<BuildBuffer>),
    Building(Arc<TableTasks>),
    Built(Table),
    Failed,
}

struct TableTasks {
    builder: TableBuilder,
    reserved_bytes: usize,
    first_rows: Arc<[u64]>,
    spilled: Option<Arc<SpilledBuild>>,
}

impl BuildState {
    fn open_buffer(&self) -> Option<&BuildBuffer> {
        if let Self::Buffering(buffer) = self {
            Some(&**buffer).filter(|buffer| !buffer.is_closed())
        } else {
            None
        }
    }

    fn has_all_rows(&self) -> bool {
        matches!(self, Self::Buffering(buffer) if buffer.is_complete())
    }
}

impl Build {
    /// For one join, whose build side is `options.build` or else the right. It stores only what that join needs.
    pub fn new(left: &SchemaRef, right: &SchemaRef, options: &Options) -> Result<Self> {
        contain(|| {
            let plan = JoinPlan::bind(Both { left, right }, options, None)?;
            Self::planned(
                Context::new(options, plan.max_columns(), None)?,
                Arc::new(plan),
                options.build.unwrap_or_default(),
            )
        })
    }

    pub(crate) fn planned(context: Arc<Context>, plan: Arc<JoinPlan>, side: Side) -> Result<Self> {
        let config =
            TableConfig::for_join(plan.spec_for(side, true), side, context.table_resources(context.threads))?;
        let is_numbered = plan.needs_row_numbers(plan.spec_for(side, false), side);
        let schemas = Side::BOTH.map(|side| Some(&*plan.projection[side].schema));
        let (partitions, projection) =
            (max_partitions(schemas, plan.sorted_spec.is_some()), plan.projection[side].clone());
        Ok(Self::start(
            BuildSide { context, purpose: Purpose::Join(plan), projection, config },
            is_numbered,
            partitions,
        ))
    }

    /// For a right side that any number of joins will probe.
    /// Of `options` it takes the keys (`on` or `right_on`), `nulls_equal` and the resources.
    pub fn reusable(right: &SchemaRef, options: &Options) -> Result<Self> {
        contain(|| {
            let (projection, keys, types) = Projection::reusable(right, options)?;
            let context = Context::new(options, projection.columns.len(), None)?;
            let resources = context.table_resources(context.threads);
            let config =
                TableConfig::reusable(Side::Right, projection.numbered.clone(), keys, types, resources);
            let partitions = max_partitions([None, Some(&projection.schema)], false);
            let (purpose, projection) = (Purpose::Reuse(Box::new(options.clone())), Arc::new(projection));
            Ok(Self::start(BuildSide { context, purpose, projection, config }, true, partitions))
        })
    }

    fn start(side: BuildSide, is_numbered: bool, max_partitions: usize) -> Self {
        let buffer = BuildBuffer::new(
            side.context.spill.clone(),
            side.config.clone(),
            side.numbering().cloned(),
            max_partitions,
        );
        let state = RwLock::new(BuildState::Buffering(Box::new(buffer)));
        let shared =
            Arc::new(BuildShared { side: Arc::new(side), is_numbered, arrivals: Mutex::default(), state });
        shared.control().add_holder(Arc::<BuildShared>::downgrade(&shared));
        shared.control().record(|stats| stats.build_side = shared.side.config.side);
        Self(shared)
    }

    /// The side whose batches it takes.
    pub fn side(&self) -> Side {
        self.0.side.config.side
    }

    /// The join's output schema; `None` for a reusable table.
    pub fn output_schema(&self) -> Option<SchemaRef> {
        match &self.0.side.purpose {
            Purpose::Join(plan) => Some(plan.schema.clone()),
            Purpose::Reuse(_) => None,
        }
    }

    /// The control of the table and, unless that is reusable, of its join.
    pub fn control(&self) -> Control {
        self.0.control().clone()
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.side.context
    }

    pub(crate) fn projection(&self) -> &Arc<Projection> {
        &self.0.side.projection
    }

    /// Adds rows, from any number of threads at once. They are numbered in order of arrival.
    pub fn push(&self, batch: RecordBatch) -> Result<()> {
        self.0.push(batch, None)
    }

    /// As `push`, with the host's own number for the first row, which `ordered` and `row_numbers` go by.
    pub fn push_at(&self, batch: RecordBatch, first_row: u64) -> Result<()> {
        self.0.push(batch, Some(first_row))
    }

    /// Adds rows that are projected already. With `copy` they let go of the batch that they came from.
    pub(crate) fn push_morsel(&self, morsel: Morsel, copy: bool) -> Result<()> {
        self.0.push_projected(morsel.batch, Some(morsel.first_row), copy)
    }

    pub(crate) fn is_spilling(&self) -> bool {
        matches!(&*self.0.state.read(), BuildState::Buffering(buffer) if buffer.is_spilling())
    }

    /// Whether `work` has rows to spill, although more may still be pushed.
    pub(crate) fn has_rows_to_spill(&self) -> bool {
        matches!(&*self.0.state.read(), BuildState::Buffering(buffer) if buffer.has_work())
    }

    pub(crate) fn is_built(&self) -> bool {
        matches!(*self.0.state.read(), BuildState::Built(_))
    }

    /// Says that no more rows will come. It waits for pushes that have begun.
    pub fn seal(&self) -> Result<()> {
        let (shared, control) = (&self.0, self.0.control());
        let state = shared.state.write();
        control.check()?;
        let buffer = state.open_buffer().ok_or_else(|| Error::state("the table is sealed already"))?;
        control.run(|| shared.close(buffer))?;
        drop(state);
        control.run(|| shared.start_building())?;
        control.wake_all();
        Ok(())
    }

    /// Runs one pending task, from any number of threads at once.
    /// It says `Working`, `Blocked` (mostly so before `seal`) or `Finished`.
    pub fn work(&self, waker: &Waker) -> Result<Step> {
        self.0.control().step(waker, || self.0.work())
    }

    /// The table, once `work` has said `Finished`.
    pub fn table(&self) -> Result<Table> {
        self.0.control().check()?;
        match &*self.0.state.read() {
            BuildState::Built(table) => Ok(table.clone()),
            _ => {
                Err(Error::state("the table is not made yet: seal the build, and work until it is finished"))
            }
        }
    }
}

impl BuildShared {
    fn control(&self) -> &Control {
        &self.side.context.control
    }

    fn push(&self, input: RecordBatch, first_row: Option<u64>) -> Result<()> {
        let BuildSide { context, projection, .. } = &*self.side;
        let batch =
            context.control.run(|| projection.project(&input).inspect(|batch| context.note_batch(batch)))?;
        let copy = Projection::pins_more(&input, &batch) || context.must_compact(&batch);
        self.push_projected(batch, first_row, copy)
    }

    fn push_projected(&self, batch: RecordBatch, first_row: Option<u64>, copy: bool) -> Result<()> {
        let (BuildSide { context, config, .. }, state) = (&*self.side, self.state.read());
        context.control.check()?;
        let buffer =
            state.open_buffer().ok_or_else(|| Error::state("the table is sealed, and takes no more rows"))?;
        context.control.run(|| {
            context.control.enter(Phase::Build);
            context.control.record(|stats| stats.add_rows(config.side, batch.num_rows()));
            if batch.num_rows() == 0 {
                return Ok(());
            }
            let has_nulls =
                null_keys(&batch, &config.keys, &config.types.nulls_equal).iter().any(Option::is_some);
            let enough = context.min_morsel(buffer.is_spilling());
            let mut arrivals = self.arrivals.lock();
            let first_row = first_row.unwrap_or(arrivals.statistics.rows);
            arrivals.statistics.add(batch.num_rows(), has_nulls);
            let ready = arrivals.coalescer.push(Morsel { batch, first_row }, enough);
            drop(arrivals);
            ready.into_iter().try_for_each(|ready| self.add_to_buffer(ready, buffer, copy))
        })
    }

    fn add_to_buffer(&self, morsels: Coalescer, buffer: &BuildBuffer, copy: bool) -> Result<()> {
        let BuildSide { context, projection, .. } = &*self.side;
        // The tasks that make the table take whole morsels.
        let size = || if buffer.is_spilling() { context.morsel() } else { context.join_morsel() };
        for mut rest in morsels.into_morsels(context.pool())? {
            while let Some(mut morsel) = rest.cut(size(), Accuracy::Exact) {
                context.control.check()?;
                context.allow_for(&morsel.batch);
                // Spilling copies the rows that stay anyway.
                if copy && !buffer.is_spilling() {
                    morsel.batch = compact(&morsel.batch, context.pool())?;
                }
                let morsel = if self.is_numbered { projection.with_row_numbers(morsel)? } else { morsel };
                buffer.add(morsel, &|| context.control.check())?;
            }
        }
        Ok(())
    }

    fn close(&self, buffer: &BuildBuffer) -> Result<()> {
        let rest = std::mem::take(&mut self.arrivals.lock().coalescer);
        self.add_to_buffer(rest, buffer, false)?;
        self.control().enter(Phase::Seal);
        // A reusable table stays in memory while its probes restore the rest.
        let limit = self.side.context.budget.limit();
        buffer.close(if matches!(self.side.purpose, Purpose::Reuse(_)) { limit / 3 } else { limit })
    }

    fn work(&self) -> Result<Step> {
        let tasks = match &*self.state.read() {
            BuildState::Building(tasks) => Some(tasks.clone()),
            BuildState::Built(_) => return Ok(Step::Finished),
            BuildState::Buffering(buffer) if buffer.work()? || buffer.is_complete() => None,
            BuildState::Buffering(_) | BuildState::Failed => return Ok(Step::Blocked),
        };
        match tasks {
            None => self.start_building()?,
            Some(tasks) => match tasks.builder.work()? {
                BuildProgress::Blocked => return Ok(Step::Blocked),
                BuildProgress::Working => {}
                BuildProgress::Built(table) => {
                    *self.state.write() = BuildState::Built(self.finish(table, &tasks))
                }
            },
        }
        self.control().wake_all();
        Ok(Step::Working)
    }

    /// Moves on to making the table, if the buffer is complete.
    fn start_building(&self) -> Result<()> {
        // Waiting for the write lock would hold up the threads that are still spilling.
        if !self.state.read().has_all_rows() {
            return Ok(());
        }
        let mut state = self.state.write();
        if state.has_all_rows()
            && let BuildState::Buffering(buffer) = std::mem::replace(&mut *state, BuildState::Failed)
        {
            *state = BuildState::Building(self.table_tasks(buffer.finish()?)?.into());
        }
        Ok(())
    }

    fn table_tasks(
        &self,
        BufferedRows { morsels, reservation, spilled, cost_of_all }: BufferedRows,
    ) -> Result<TableTasks> {
        let BuildSide { context, purpose, config, .. } = &*self.side;
        context.control.record(|stats| {
            stats.needed_memory_bytes = context.working.limit_for(cost_of_all) as u64;
            stats.spill_rounds = spilled.is_some().into();
            stats.spilled_partitions = spilled.as_ref().map_or(0, SpilledBuild::partition_count) as u64;
        });
        let config = match purpose {
            // An ordered join that has not spilled needs no row numbers.
            Purpose::Join(plan) if spilled.is_none() && plan.sorted_spec.is_some() => TableConfig::for_join(
                plan.spec_for(config.side, false),
                config.side,
                context.table_resources(context.threads),
            )?,
            _ => config.clone(),
        };
        let (first_rows, batches): (Vec<_>, _) =
            morsels.into_iter().map(|it| (it.first_row, it.batch)).unzip();
        Ok(TableTasks {
            reserved_bytes: reservation.bytes(),
            builder: TableBuilder::new(config, batches, reservation),
            first_rows: first_rows.into(),
            spilled: spilled.map(Arc::new),
        })
    }

    fn finish(&self, table: Box<HashTable>, tasks: &TableTasks) -> Table {
        self.control().record(|stats| {
            table.add_to(stats);
            stats.table_builds += 1;
        });
        if matches!(self.side.purpose, Purpose::Reuse(_)) {
            self.side.context.working.release();
            self.control().enter(Phase::Done);
        }
        let contents = TableContents::new(table, tasks.first_rows.clone(), tasks.spilled.clone());
        Table::new(self.side.clone(), self.arrivals.lock().statistics, contents)
    }
}

impl Reclaim for BuildShared {
    fn reclaim(&self, bytes: usize) -> Result<usize> {
        let before = match &*self.state.read() {
            BuildState::Buffering(buffer) => return buffer.reclaim(bytes, &|| self.control().check()),
            BuildState::Building(tasks) => tasks.reserved_bytes,
            BuildState::Built(_) | BuildState::Failed => return Ok(0),
        };
        // A finished table takes much less than making it does, and can evict partitions.
        loop {
            self.control().check()?;
            match (self.work()?, &*self.state.read()) {
                (_, BuildState::Built(table)) => return Ok(before.saturating_sub(table.reserved_bytes())),
                (Step::Blocked, _) => std::thread::yield_now(),
                _ => {}
            }
        }
    }
}
