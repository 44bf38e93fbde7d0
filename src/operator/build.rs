//! The first two states: taking in the build side, and making its table.

use std::sync::Arc;
use std::task::Waker;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::{Mutex, RwLock};

use super::control::Reclaim;
use super::table::{Contents, Purpose, SideStatistics};
use super::{Context, Control, Step, Table};
use crate::array::batches::{Coalescer, Morsel, compact};
use crate::error::contain;
use crate::hashtable::{HashTable, Progress, TableBuilder, TableConfig};
use crate::plan::{JoinPlan, Projection, Resources, null_keys};
use crate::side::Both;
use crate::spill::{BufferedRows, BuildBuffer, SpilledBuild, max_partitions};
use crate::{Error, Options, Phase, Result, Side};

/// A table in the making. Clones are handles to the same one.
#[derive(Clone)]
pub struct Build(Arc<BuildShared>);

struct BuildShared {
    context: Arc<Context>,
    purpose: Purpose,
    projection: Arc<Projection>,
    config: TableConfig,
    /// Whether every row carries its number, and not just those that spill.
    is_numbered: bool,
    arrivals: Mutex<Arrivals>,
    state: RwLock<BuildState>,
}

#[derive(Default)]
struct Arrivals {
    facts: SideStatistics,
    coalescer: Coalescer,
}

enum BuildState {
    Taking(Box<BuildBuffer>),
    Making(Arc<Making>),
    Made(Table),
    Failed,
}

impl BuildState {
    fn open_intake(&self) -> Option<&BuildBuffer> {
        if let Self::Taking(buffer) = self {
            Some(&**buffer).filter(|buffer| !buffer.is_closed())
        } else {
            None
        }
    }

    fn is_ready_for_making(&self) -> bool {
        matches!(self, Self::Taking(buffer) if buffer.is_complete())
    }
}

struct Making {
    builder: TableBuilder,
    first_rows: Vec<u64>,
    spilled: Option<Arc<SpilledBuild>>,
}

impl Build {
    /// For one join, whose build side is `options.build` or else the right. It stores only what that join needs.
    pub fn new(left: &SchemaRef, right: &SchemaRef, options: &Options) -> Result<Self> {
        contain(|| {
            let plan = JoinPlan::bind(Both { left, right }, options, None)?;
            Self::planned(
                Context::new(Resources::new(options)?, None)?,
                Arc::new(plan),
                options.build.unwrap_or_default(),
            )
        })
    }

    pub(crate) fn planned(context: Arc<Context>, plan: Arc<JoinPlan>, side: Side) -> Result<Self> {
        let config = context.table_config_for(plan.spec(side, true), side)?;
        let (projection, is_numbered) =
            (plan.projection[side].clone(), plan.numbers(plan.spec(side, false), side));
        let numbering = plan.numbers(plan.spec(side, true), side).then(|| projection.clone());
        let schemas = Side::BOTH.map(|side| Some(&*plan.projection[side].schema));
        let partitions = max_partitions(schemas, plan.sorted.is_some());
        let buffer = BuildBuffer::new(context.spill.clone(), config.clone(), numbering, partitions);
        Ok(Self::start(context, Purpose::Join(plan), projection, config, is_numbered, buffer))
    }

    /// For a right side that any number of joins will probe.
    /// Of `options` it takes the keys (`on` or `right_on`), `nulls_equal` and the resources.
    pub fn reusable(right: &SchemaRef, options: &Options) -> Result<Self> {
        contain(|| {
            let (projection, keys, types) = Projection::reusable(right, options)?;
            let context = Context::new(Resources::new(options)?, None)?;
            let config = context.config(Side::Right, projection.numbered.clone(), keys, types);
            let partitions = max_partitions([None, Some(&projection.schema)], false);
            let buffer = BuildBuffer::new(context.spill.clone(), config.clone(), None, partitions);
            Ok(Self::start(
                context,
                Purpose::Reuse(Box::new(options.clone())),
                Arc::new(projection),
                config,
                true,
                buffer,
            ))
        })
    }

    fn start(
        context: Arc<Context>,
        purpose: Purpose,
        projection: Arc<Projection>,
        config: TableConfig,
        is_numbered: bool,
        buffer: BuildBuffer,
    ) -> Self {
        let state = RwLock::new(BuildState::Taking(Box::new(buffer)));
        let shared = Arc::new(BuildShared {
            context,
            purpose,
            projection,
            config,
            is_numbered,
            arrivals: Mutex::default(),
            state,
        });
        shared.context.control.set_holder(Arc::<BuildShared>::downgrade(&shared));
        shared.context.control.record(|stats| stats.build_side = shared.projection.side);
        Self(shared)
    }

    /// The side whose batches it takes.
    pub fn side(&self) -> Side {
        self.0.projection.side
    }

    /// The join's output schema; `None` for a reusable table.
    pub fn output_schema(&self) -> Option<SchemaRef> {
        match &self.0.purpose {
            Purpose::Join(plan) => Some(plan.schema.clone()),
            Purpose::Reuse(_) => None,
        }
    }

    /// The control of the table and, unless that is reusable, of its join.
    pub fn control(&self) -> Control {
        self.0.context.control.clone()
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// Adds rows, from any number of threads at once. They are numbered in order of arrival.
    pub fn push(&self, batch: RecordBatch) -> Result<()> {
        self.0.push(batch, None)
    }

    /// As `push`, with the host's own number for the first row, which `ordered` and `row_numbers` go by.
    pub fn push_at(&self, batch: RecordBatch, first_row: u64) -> Result<()> {
        self.0.push(batch, Some(first_row))
    }

    pub(crate) fn projection(&self) -> &Arc<Projection> {
        &self.0.projection
    }

    /// Adds rows that have just the projection columns. With `copy` they let go of the batch that they came from.
    pub(crate) fn push_morsel(&self, morsel: Morsel, copy: bool) -> Result<()> {
        self.0.push_projected(morsel.batch, Some(morsel.first_row), copy)
    }

    pub(crate) fn is_spilling(&self) -> bool {
        matches!(&*self.0.state.read(), BuildState::Taking(buffer) if buffer.is_splitting())
    }

    /// Whether `work` has tasks although the table is not sealed.
    pub(crate) fn is_behind(&self) -> bool {
        matches!(&*self.0.state.read(), BuildState::Taking(buffer) if buffer.is_behind())
    }

    pub(crate) fn is_made(&self) -> bool {
        matches!(*self.0.state.read(), BuildState::Made(_))
    }

    /// Says that no more rows will come. It waits for pushes that have begun.
    pub fn seal(&self) -> Result<()> {
        let (shared, control) = (&self.0, &self.0.context.control);
        let state = shared.state.write();
        control.check()?;
        let buffer = state.open_intake().ok_or_else(|| Error::state("the table is sealed already"))?;
        control.run(|| shared.close(buffer))?;
        drop(state);
        control.run(|| shared.begin_making())?;
        control.wake_all();
        Ok(())
    }

    /// Runs one pending task, from any number of threads at once.
    /// It says `Working`, `Blocked` (mostly so before `seal`) or `Finished`.
    pub fn work(&self, waker: &Waker) -> Result<Step> {
        let (shared, control) = (&self.0, &self.0.context.control);
        control.step(waker, || {
            let making = match &*shared.state.read() {
                BuildState::Making(making) => Some(making.clone()),
                BuildState::Made(_) => return Ok(Step::Finished),
                BuildState::Taking(buffer) if buffer.sweep_next()? || buffer.is_complete() => None,
                BuildState::Taking(_) | BuildState::Failed => return Ok(Step::Blocked),
            };
            match making {
                None => shared.begin_making()?,
                Some(making) => match making.builder.work()? {
                    Progress::Blocked => return Ok(Step::Blocked),
                    Progress::Working => {}
                    Progress::Built(table) => {
                        *shared.state.write() = BuildState::Made(shared.complete(table, &making))
                    }
                },
            }
            control.wake_all();
            Ok(Step::Working)
        })
    }

    /// The table, once `work` has said `Finished`.
    pub fn table(&self) -> Result<Table> {
        self.0.context.control.check()?;
        match &*self.0.state.read() {
            BuildState::Made(table) => Ok(table.clone()),
            _ => {
                Err(Error::state("the table is not made yet: seal the build, and work until it is finished"))
            }
        }
    }
}

impl BuildShared {
    fn push(&self, input: RecordBatch, first_row: Option<u64>) -> Result<()> {
        let batch = self.context.control.run(|| self.projection.project(&input))?;
        let copy = Projection::pins_more(&input, &batch) || self.context.must_compact(&batch);
        self.push_projected(batch, first_row, copy)
    }

    fn push_projected(&self, batch: RecordBatch, first_row: Option<u64>, copy: bool) -> Result<()> {
        let (context, state) = (&self.context, self.state.read());
        context.control.check()?;
        let buffer =
            state.open_intake().ok_or_else(|| Error::state("the table is sealed, and takes no more rows"))?;
        context.control.run(|| {
            context.control.enter(Phase::Build);
            context.control.record(|stats| stats.add_rows(self.projection.side, batch.num_rows()));
            if batch.num_rows() == 0 {
                return Ok(());
            }
            let has_nulls = null_keys(&batch, &self.config.keys, &self.config.types.nulls_equal)
                .iter()
                .any(Option::is_some);
            let enough = context.min_morsel(buffer.is_splitting());
            let mut arrivals = self.arrivals.lock();
            let first_row = first_row.unwrap_or(arrivals.facts.rows);
            arrivals.facts.add(batch.num_rows(), has_nulls);
            let ready = arrivals.coalescer.push(Morsel { batch, first_row }, enough);
            drop(arrivals);
            ready.into_iter().try_for_each(|ready| self.admit(ready, buffer, copy))
        })
    }

    fn admit(&self, morsels: Coalescer, buffer: &BuildBuffer, copy: bool) -> Result<()> {
        let (go_on, spill) = (|| self.context.control.check(), &self.context.spill);
        // Tasks are made of whole morsels.
        let size = |is_splitting| if is_splitting { spill.morsel } else { self.context.morsel() };
        for mut rest in morsels.into_morsels()? {
            while let Some(mut morsel) = rest.cut(size(buffer.is_splitting())) {
                go_on()?;
                self.context.allow_for(&morsel.batch);
                if copy && !buffer.is_splitting() {
                    morsel.batch = compact(&morsel.batch)?;
                }
                buffer
                    .add(if self.is_numbered { self.projection.number(morsel)? } else { morsel }, &go_on)?;
            }
        }
        Ok(())
    }

    fn close(&self, buffer: &BuildBuffer) -> Result<()> {
        let rest = std::mem::take(&mut self.arrivals.lock().coalescer);
        self.admit(rest, buffer, false)?;
        self.context.control.enter(Phase::Seal);
        // A reusable table stays in memory while its probes restore the rest.
        let limit = self.context.spill.budget.limit();
        buffer.close(if matches!(self.purpose, Purpose::Reuse(_)) { limit / 3 } else { limit })
    }

    /// Moves on to making the table, if the buffer is complete.
    fn begin_making(&self) -> Result<()> {
        // Waiting to write would hold up the threads that sweep.
        if !self.state.read().is_ready_for_making() {
            return Ok(());
        }
        let mut state = self.state.write();
        if state.is_ready_for_making()
            && let BuildState::Taking(buffer) = std::mem::replace(&mut *state, BuildState::Failed)
        {
            *state = BuildState::Making(self.making(buffer.finish()?)?.into());
        }
        Ok(())
    }

    fn making(
        &self,
        BufferedRows { morsels, reservation, spilled, cost_of_all }: BufferedRows,
    ) -> Result<Making> {
        let (context, side) = (&self.context, self.projection.side);
        context.control.record(|stats| {
            stats.needed_memory_bytes = context.limit_for(cost_of_all) as u64;
            stats.spill_rounds = spilled.is_some().into();
            stats.spilled_partitions =
                spilled.iter().flat_map(|spilled| &spilled.piles).flatten().count() as u64;
        });
        let config = match &self.purpose {
            Purpose::Join(plan) => context.table_config_for(plan.spec(side, spilled.is_some()), side)?,
            Purpose::Reuse(_) => self.config.clone(),
        };
        let (first_rows, batches) =
            morsels.into_iter().map(|morsel| (morsel.first_row, morsel.batch)).unzip();
        Ok(Making {
            builder: TableBuilder::new(config, batches, reservation),
            first_rows,
            spilled: spilled.map(Arc::new),
        })
    }

    fn complete(&self, table: Box<HashTable>, making: &Making) -> Table {
        let control = &self.context.control;
        control.record(|stats| {
            stats.add_table(&table);
            stats.table_builds += 1;
        });
        if matches!(self.purpose, Purpose::Reuse(_)) {
            self.context.release_working_memory();
            control.enter(Phase::Done);
        }
        let contents = Contents {
            resident: table.into(),
            first_rows: making.first_rows.clone(),
            spilled: making.spilled.clone(),
            evicted: None,
        };
        Table::new(
            self.context.clone(),
            self.purpose.clone(),
            self.projection.clone(),
            self.config.clone(),
            self.arrivals.lock().facts,
            contents,
        )
    }
}

impl Reclaim for BuildShared {
    fn reclaim(&self, bytes: usize) -> Result<usize> {
        // While `seal` holds or awaits the lock there is nothing to gain by waiting for it.
        match self.state.try_read().as_deref() {
            Some(BuildState::Taking(buffer)) => buffer.reclaim(bytes, &|| self.context.control.check()),
            _ => Ok(0),
        }
    }
}
