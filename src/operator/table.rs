//! A sealed build side, from which probes start.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::control::Reclaim;
use super::probe::{Lanes, ProbeShared};
use super::{Context, Control, Probe};
use crate::error::contain;
use crate::hashtable::TableConfig;
use crate::plan::{JoinPlan, Projection};
use crate::side::Both;
use crate::spill::{Evictor, TableContents};
use crate::types::Conformed;
use crate::{Error, Options, Phase, Result, Side, Stats};

/// A sealed table. Clones share it.
#[derive(Clone)]
pub struct Table(pub(super) Arc<TableShared>);

pub(super) struct TableShared {
    pub side: Arc<BuildSide>,
    pub statistics: SideStatistics,
    /// `None` once the table's one join has taken them.
    contents: Mutex<Option<TableContents>>,
    probes: Mutex<Vec<Weak<ProbeShared>>>,
    probes_started: AtomicU64,
    /// Only one thread evicts at a time.
    evicting: Mutex<()>,
}

/// What a build and its table have in common.
pub(super) struct BuildSide {
    pub context: Arc<Context>,
    pub purpose: Purpose,
    pub projection: Arc<Projection>,
    /// For a table that has spilled. One that has not may need less.
    pub config: TableConfig,
}

pub(super) enum Purpose {
    Join(Arc<JoinPlan>),
    /// With the options that it was built with.
    Reuse(Box<Options>),
}

impl BuildSide {
    /// Set if rows need their numbers once they spill, to find their order again.
    pub fn numbering(&self) -> Option<&Arc<Projection>> {
        let needs_numbers = match &self.purpose {
            Purpose::Join(plan) => {
                plan.needs_row_numbers(plan.spec_for(self.config.side, true), self.config.side)
            }
            Purpose::Reuse(_) => true,
        };
        needs_numbers.then_some(&self.projection)
    }
}

/// What three-valued logic must know of a whole side, wherever its rows are.
#[derive(Clone, Copy, Default)]
pub(super) struct SideStatistics {
    pub rows: u64,
    pub has_null_key: bool,
}

impl SideStatistics {
    pub fn add(&mut self, rows: usize, has_null_key: bool) {
        self.rows += rows as u64;
        self.has_null_key |= has_null_key;
    }
}

impl Table {
    pub(super) fn new(side: Arc<BuildSide>, statistics: SideStatistics, contents: TableContents) -> Self {
        let (contents, (probes, probes_started, evicting)) = (Some(contents).into(), Default::default());
        let shared = Arc::new(TableShared { side, statistics, contents, probes, probes_started, evicting });
        shared.side.context.control.add_holder(Arc::<TableShared>::downgrade(&shared));
        Self(shared)
    }

    /// The control of the table and, unless it is reusable, of its join.
    pub fn control(&self) -> Control {
        self.0.side.context.control.clone()
    }

    /// Starts the one join that [`Build::new`](super::Build::new) planned. It frees the table as early as it can.
    pub fn probe(&self, lanes: Lanes) -> Result<Probe> {
        let BuildSide { context, purpose: Purpose::Join(plan), .. } = &*self.0.side else {
            return Err(Error::state("a reusable table needs the left schema and the options of each join"));
        };
        lanes.check()?;
        if self.0.probes_started.fetch_add(1, Relaxed) > 0 {
            return Err(Error::state(
                "this table was built for one join, which has started; build a reusable table to probe it again",
            ));
        }
        context.control.run(|| self.start(context.clone(), plan.clone(), lanes))
    }

    /// Starts a whole join against a reusable table.
    /// The keys, `nulls_equal` and the resources that `options` leaves out are the table's.
    pub fn probe_with(&self, left: &SchemaRef, options: &Options, lanes: Lanes) -> Result<Probe> {
        lanes.check()?;
        contain(|| {
            let (context, plan, _) = self.plan(left, options)?;
            self.start(context, plan, lanes)
        })
    }

    /// A join against a reusable table, checked but not started, and its options in full.
    pub(crate) fn plan(
        &self,
        left: &SchemaRef,
        options: &Options,
    ) -> Result<(Arc<Context>, Arc<JoinPlan>, Options)> {
        let BuildSide { context: own, purpose: Purpose::Reuse(built_with), projection, config } =
            &*self.0.side
        else {
            return Err(Error::state("this table was built for one join, and cannot take another's options"));
        };
        own.control.check()?;
        let has_own_budget = options.memory_limit.is_some() || options.memory_pool.is_some();
        let options = options.for_table(built_with)?;
        let plan = JoinPlan::bind(Both { left, right: &projection.input }, &options, Some(projection))?;
        let types = plan.spec.key_types(Side::Right)?;
        if plan.spec.keys.right != config.keys || types.nulls_equal != config.types.nulls_equal {
            return Err(Error::invalid(
                "the right keys and nulls_equal of a probe must be those that its table was built with",
            ));
        }
        if types != config.types {
            return Err(Error::invalid(
                "a table of untyped text can only be probed with text keys; give its keys a type",
            ));
        }
        let context =
            Context::new(&options, plan.max_columns(), (!has_own_budget).then(|| own.budget.clone()))?;
        context.control.add_holder(Arc::<TableShared>::downgrade(&self.0));
        own.control
            .record(|stats| stats.table_reuses += u64::from(self.0.probes_started.fetch_add(1, Relaxed) > 0));
        let built = own.control.stats();
        context.control.record(|stats| stats.inherit(&built));
        Ok((context, Arc::new(plan), options))
    }

    pub(crate) fn start(&self, context: Arc<Context>, plan: Arc<JoinPlan>, lanes: Lanes) -> Result<Probe> {
        context.control.enter(Phase::Probe);
        let probe = Probe::new(self.clone(), context, plan, lanes)?;
        let mut probes = self.0.probes.lock();
        probes.retain(|probe| probe.strong_count() > 0);
        probes.push(Arc::downgrade(probe.shared()));
        Ok(probe)
    }

    /// Takes over a cache's counts. The next probe is the one that asked the cache, and so no further reuse.
    pub(crate) fn set_cache_counts(&self, builds: u64, reuses: u64) {
        self.0.probes_started.store(0, Relaxed);
        self.control().record(|stats| (stats.table_builds, stats.table_reuses) = (builds, reuses));
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.0.with_contents(|contents| Ok(contents.resident.reserved_bytes())).unwrap_or(0)
    }

    /// Calls `visit` with the key columns and the row count of each batch, spilled ones too.
    pub(super) fn scan_keys(&self, visit: &mut dyn FnMut(&[Conformed], usize) -> Result<()>) -> Result<()> {
        let BuildSide { context, config, .. } = &*self.0.side;
        let mut reader = self.0.contents()?.all_rows().reader(context.join_morsel());
        // Not through `run`: reading changes nothing, so a failure leaves the table usable.
        while let Some(batch) = context.control.check().and_then(|()| reader.next(context))? {
            visit(&config.types.conform(&batch, &config.keys, config.side)?, batch.num_rows())?;
        }
        Ok(())
    }
}

impl TableShared {
    /// No eviction replaces the contents while `read` runs.
    pub fn with_contents<T>(&self, read: impl FnOnce(&TableContents) -> Result<T>) -> Result<T> {
        match &*self.contents.lock() {
            Some(contents) => read(contents),
            None => self.side.context.control.check().and(Err(Error::state("the table's join has ended"))),
        }
    }

    pub fn contents(&self) -> Result<TableContents> {
        self.with_contents(|contents| Ok(contents.clone()))
    }

    /// The contents for the end of a probe. A table that serves one join lets go of them.
    pub fn contents_to_drain(&self) -> Result<TableContents> {
        let taken = matches!(self.side.purpose, Purpose::Join(_)).then(|| self.contents.lock().take());
        taken.flatten().map_or_else(|| self.contents(), Ok)
    }
}

impl Reclaim for TableShared {
    fn reclaim(&self, bytes: usize) -> Result<usize> {
        let BuildSide { context, config, .. } = &*self.side;
        let Some(_only_one) = self.evicting.try_lock() else { return Ok(0) };
        let Some(old) = self.contents().ok().filter(|old| old.resident.row_count > 0) else { return Ok(0) };
        let (numbering, check) = (self.side.numbering().map(AsRef::as_ref), &|| context.control.check());
        let evictor = Evictor { spill: &context.spill, config, numbering, check };
        let written = evictor.write(&old, bytes)?;
        drop(old);

        // Lanes that want their next morsel wait here, so the old table is gone before the new one is made.
        let mut contents = self.contents.lock();
        let Some(old) = contents.take() else { return Ok(0) };
        let probes: Vec<_> = self.probes.lock().iter().filter_map(Weak::upgrade).collect();
        probes.iter().for_each(|probe| probe.forget_target());
        let (new, freed) = context.control.run(|| evictor.shrink(old, written))?;
        *contents = Some(new);
        context.control.record(|stats| {
            stats.spill_rounds = stats.spill_rounds.max(1);
            stats.spilled_partitions += 1;
        });
        Ok(freed)
    }
}

impl Stats {
    /// Starts a probe's metrics from those of the table that it reuses.
    fn inherit(&mut self, table: &Self) {
        macro_rules! inherit {
            ($($name:ident),*) => { $(self.$name = table.$name;)* };
        }
        inherit!(right_rows, build_seconds, seal_seconds, table_builds, table_reuses, index, key_layout);
        inherit!(partitions, partition_skew, distinct_keys, duplicate_rows, most_rows_per_key, longest_chain);
        inherit!(needed_memory_bytes, peak_disk_bytes, spilled_bytes, spilled_partitions, spill_rounds);
    }
}
