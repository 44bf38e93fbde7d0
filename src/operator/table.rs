//! A sealed build side: the part that is in memory, and the part that is on disk.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::control::Reclaim;
use super::probe::{self, Lanes};
use super::{Context, Control, Probe};
use crate::array::batches::Morsel;
use crate::error::contain;
use crate::hashtable::{HashTable, Progress, TableBuilder, TableConfig};
use crate::key::KeyTypes;
use crate::plan::{JoinPlan, Projection, Resources};
use crate::side::Both;
use crate::spill::{BlockWriter, SpillBlock, SpilledBuild, SpilledPartition};
use crate::types::Conformed;
use crate::{Error, Options, Phase, Result, Side, Stats};

/// A sealed table. Clones share it.
#[derive(Clone)]
pub struct Table(pub(super) Arc<TableShared>);

pub(super) struct TableShared {
    pub context: Arc<Context>,
    pub purpose: Purpose,
    pub projection: Arc<Projection>,
    pub config: TableConfig,
    pub facts: SideStatistics,
    /// `None` once the table's one join has taken them.
    contents: Mutex<Option<Arc<Contents>>>,
    probes: Mutex<Vec<Weak<probe::ProbeShared>>>,
    probes_started: AtomicU64,
    evicting: Mutex<()>,
}

#[derive(Clone)]
pub(super) enum Purpose {
    Join(Arc<JoinPlan>),
    Reuse(Box<Options>),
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

pub(super) struct Contents {
    /// It is empty once it has been evicted.
    pub resident: Arc<HashTable>,
    /// The number of the first row of each batch of `resident`.
    pub first_rows: Vec<u64>,
    /// What went to disk before the seal.
    pub spilled: Option<Arc<SpilledBuild>>,
    /// The rows that were resident until a host reclaimed them, in the order of their ordinals.
    pub evicted: Option<SpilledPartition>,
}

impl Contents {
    pub fn has_spilled(&self) -> bool {
        self.spilled.is_some() || self.evicted.is_some()
    }

    pub fn all_rows(&self) -> SpilledPartition {
        let on_disk =
            self.spilled.iter().flat_map(|spilled| spilled.piles.iter().flatten()).chain(&self.evicted);
        self.resident
            .batches
            .iter()
            .map(SpillBlock::from)
            .chain(on_disk.flat_map(|pile| pile.pieces().iter().cloned()))
            .collect()
    }
}

impl Table {
    pub(super) fn new(
        context: Arc<Context>,
        purpose: Purpose,
        projection: Arc<Projection>,
        config: TableConfig,
        facts: SideStatistics,
        contents: Contents,
    ) -> Self {
        let (contents, (probes, probes_started, evicting)) =
            (Some(Arc::new(contents)).into(), Default::default());
        let shared = Arc::new(TableShared {
            context,
            purpose,
            projection,
            config,
            facts,
            contents,
            probes,
            probes_started,
            evicting,
        });
        shared.context.control.set_holder(Arc::<TableShared>::downgrade(&shared));
        Self(shared)
    }

    /// The control of the table and, unless it is reusable, of its join.
    pub fn control(&self) -> Control {
        self.0.context.control.clone()
    }

    /// Starts the one join that [`Build::new`](super::Build::new) planned. It frees the table as early as it can.
    pub fn probe(&self, lanes: Lanes) -> Result<Probe> {
        let Purpose::Join(plan) = &self.0.purpose else {
            return Err(Error::state("a reusable table needs the left schema and the options of each join"));
        };
        lanes.check()?;
        if self.0.probes_started.fetch_add(1, Relaxed) > 0 {
            return Err(Error::state(
                "this table was built for one join, which has started; build a reusable table to probe it again",
            ));
        }
        self.0.context.control.run(|| self.start(self.0.context.clone(), plan.clone(), lanes))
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
        let (shared, control) = (&self.0, &self.0.context.control);
        let Purpose::Reuse(built_with) = &shared.purpose else {
            return Err(Error::state("this table was built for one join, and cannot take another's options"));
        };
        control.check()?;
        let has_own_budget = options.memory_limit.is_some() || options.memory_pool.is_some();
        let options = options.for_table(built_with)?;
        let plan = JoinPlan::bind(
            Both { left, right: &shared.projection.input },
            &options,
            Some(&shared.projection),
        )?;
        let types = plan.direct.key_types(Side::Right)?;
        if plan.direct.keys.right != shared.config.keys
            || types.nulls_equal != shared.config.types.nulls_equal
        {
            return Err(Error::invalid(
                "the right keys and nulls_equal of a probe must be those that its table was built with",
            ));
        }
        if types != shared.config.types {
            return Err(Error::invalid(
                "a table of untyped text can only be probed with text keys; give its keys a type",
            ));
        }
        let budget = (!has_own_budget).then(|| shared.context.spill.budget.clone());
        let context = Context::new(Resources::new(&options)?, budget)?;
        context.control.set_holder(Arc::<TableShared>::downgrade(shared));
        control
            .record(|stats| stats.table_reuses += u64::from(shared.probes_started.fetch_add(1, Relaxed) > 0));
        let built = control.stats();
        context.control.record(|stats| stats.inherit(&built));
        Ok((context, Arc::new(plan), options))
    }

    pub(crate) fn start(&self, context: Arc<Context>, plan: Arc<JoinPlan>, lanes: Lanes) -> Result<Probe> {
        context.control.enter(Phase::Probe);
        let probe = Probe::new(self.clone(), context, plan, lanes)?;
        let mut probes = self.0.probes.lock();
        probes.retain(|probe| probe.strong_count() > 0);
        probes.push(Arc::downgrade(&probe.0));
        Ok(probe)
    }

    /// Takes a cache's counts. The next probe is that config's own, and no further reuse.
    pub(crate) fn count_as_request(&self, builds: u64, reuses: u64) {
        self.0.probes_started.store(0, Relaxed);
        self.0.context.control.record(|stats| (stats.table_builds, stats.table_reuses) = (builds, reuses));
    }

    /// How the table compares keys.
    pub(crate) fn key_types(&self) -> &KeyTypes {
        &self.0.config.types
    }

    /// Calls `visit` with the key columns and the row count of each batch, spilled ones too.
    pub(crate) fn scan_keys(&self, visit: &mut dyn FnMut(&[Conformed], usize) -> Result<()>) -> Result<()> {
        let TableShared { context, config, .. } = &*self.0;
        let mut reader = self.0.contents()?.all_rows().reader(context.morsel());
        // Not through `run`: reading changes nothing, so a failure leaves the table usable.
        while let Some(batch) = context.control.check().and_then(|()| reader.next(&context.spill))? {
            visit(&config.types.conform(&batch, &config.keys, config.side)?, batch.num_rows())?;
        }
        Ok(())
    }
}

impl TableShared {
    pub fn contents(&self) -> Result<Arc<Contents>> {
        self.contents.lock().clone().ok_or_else(|| Error::state("the table's join has ended"))
    }

    /// The contents for the end of a probe. A table that serves one join lets go of them.
    pub fn contents_to_drain(&self) -> Result<Arc<Contents>> {
        let mut contents = self.contents.lock();
        let for_drain =
            if matches!(self.purpose, Purpose::Join(_)) { contents.take() } else { contents.clone() };
        for_drain.ok_or_else(|| Error::state("the table's join has ended"))
    }

    fn write_out(&self, contents: &Contents) -> Result<SpilledPartition> {
        let needs_numbers = match &self.purpose {
            Purpose::Join(plan) => plan.numbers(plan.spec(self.projection.side, true), self.projection.side),
            Purpose::Reuse(_) => true,
        };
        let mut writer = BlockWriter::new(&self.context.spill);
        let write = |(batch, &first_row): (RecordBatch, &u64)| {
            self.context.control.check()?;
            let morsel = Morsel { batch, first_row };
            writer.write(&if needs_numbers { self.projection.number(morsel)? } else { morsel }.batch)
        };
        contents
            .resident
            .batches
            .iter()
            .map(|kept| kept.batch.clone())
            .zip(&contents.first_rows)
            .map(write)
            .collect()
    }
}

impl Reclaim for TableShared {
    fn reclaim(&self, _: usize) -> Result<usize> {
        let Some(_only_one) = self.evicting.try_lock() else { return Ok(0) };
        let Some(old) = self.contents().ok().filter(|old| old.resident.row_count > 0) else { return Ok(0) };
        let (evicted, held) = (Some(self.write_out(&old)?), old.resident.reserved_bytes());
        let empty =
            TableBuilder::new(self.config.clone(), Vec::new(), self.context.spill.budget.reservation());
        let resident = loop {
            if let Progress::Built(table) = empty.work()? {
                break table.into();
            }
        };
        match &mut *self.contents.lock() {
            Some(contents) => {
                *contents = Arc::new(Contents {
                    resident,
                    first_rows: Vec::new(),
                    spilled: old.spilled.clone(),
                    evicted,
                })
            }
            None => return Ok(0),
        }
        let probes: Vec<_> = self.probes.lock().iter().filter_map(Weak::upgrade).collect();
        probes.iter().for_each(|probe| probe.forget_view());
        self.context.control.record(|stats| {
            stats.spill_rounds = stats.spill_rounds.max(1);
            stats.spilled_partitions += 1;
        });
        let table = Arc::downgrade(&old.resident);
        drop(old);
        Ok(if table.strong_count() == 0 { held } else { 0 })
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
