//! The resources of one join, and how its working memory is divided.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::Control;
use crate::array::batches::{BatchSize, byte_size, has_slack};
use crate::hashtable::TableConfig;
use crate::key::KeyTypes;
use crate::memory::{Budget, BufferPool, KIB, MIB, Reservation, show_size};
use crate::plan::{JoinSpec, Resources};
use crate::probe::OutputConfig;
use crate::spill::{SpillContext, SpillFiles};
use crate::{Error, ErrorKind, Result, Side, Stats};

/// A thread's working memory, in morsels: three of input, one each for routing, for the output in the
/// making and for the buffer_pool, and two of output that waits for the reader.
const MORSELS_PER_THREAD: usize = 8;
const WORKING_BYTES_PER_THREAD: usize = 32 * MIB;
/// A host has many operators to share its pool among.
const HOSTED_WORKING_BYTES_PER_THREAD: usize = 8 * MIB;
/// With less, a thread's morsels are too small to be worth its scratch.
const MIN_WORKING_BYTES_PER_THREAD: usize = 2 * MIB;
const MIN_WORKING_BYTES: usize = 256 * KIB;

pub(crate) struct Context {
    pub resources: Resources,
    pub control: Control,
    pub spill: Arc<SpillContext>,
    /// How many threads the memory allows.
    pub threads: usize,
    pub queue_depth: usize,
    working: Mutex<Reservation>,
}

impl Context {
    /// Reserves the working memory, from `budget` if the join shares a table's.
    pub fn new(resources: Resources, budget: Option<Arc<Budget>>) -> Result<Arc<Self>> {
        let budget =
            budget.unwrap_or_else(|| Budget::new(resources.memory_limit, resources.memory_pool.clone()));
        let per_thread =
            if budget.has_host() { HOSTED_WORKING_BYTES_PER_THREAD } else { WORKING_BYTES_PER_THREAD };
        let wish = (resources.useful_threads() * per_thread).min(budget.limit() / 4).max(MIN_WORKING_BYTES);
        let working = budget.reserve_up_to(wish, MIN_WORKING_BYTES);
        if working.bytes() == 0 && budget.has_host() {
            let message = format!(
                "the host's memory pool refused the {} that a join needs to start",
                show_size(MIN_WORKING_BYTES)
            );
            return Err(Error::new(ErrorKind::Memory, message));
        }
        // A join never waits for others to give memory back: with none left, it runs on the least.
        let working_bytes = working.bytes().max(MIN_WORKING_BYTES);
        let threads = resources.useful_threads().min(working_bytes / MIN_WORKING_BYTES_PER_THREAD).max(1);
        let bytes = working_bytes / threads / MORSELS_PER_THREAD;
        // Narrow rows take more in row numbers and hashes than in values.
        let morsel = BatchSize { rows: resources.stress.get().morsel_rows.unwrap_or(bytes / 16), bytes };
        let queue_depth = resources.queue_depth.unwrap_or(2 * threads + 2);
        let store = SpillFiles::new(&resources);
        let stats = Stats {
            kernel: resources.kernel,
            threads,
            batch_rows: resources.batch_rows,
            prefetch: resources.prefetch,
            queue_depth,
            seed: resources.seed,
            memory_limit: budget.limit() as u64,
            spill: resources.spill,
            disk_limit: resources.disk_limit,
            max_spill_rounds: resources.max_spill_rounds,
            ..Stats::default()
        };
        let control = Control::new(stats, budget.clone(), store.usage.clone());
        let spill = Arc::new(SpillContext {
            store,
            buffer_pool: BufferPool::new(budget.clone(), working_bytes / 4),
            budget,
            morsel,
            level: resources.level,
            table_rows: resources.stress.get().table_rows,
            constant_hash: resources.stress.get().constant_hash,
        });
        Ok(Arc::new(Self { resources, control, spill, threads, queue_depth, working: working.into() }))
    }

    /// Whether `batch` must be copied to be kept. Only its rows are paid for, and nobody else may hold the rest.
    /// Without a limit that risk is taken, since most such batches are slices of a table that the caller holds.
    pub fn must_compact(&self, batch: &RecordBatch) -> bool {
        self.resources.memory_limit.is_some() && has_slack(batch)
    }

    /// A morsel of one huge row is larger than the working memory allows for, so that grows where it can.
    /// It grows a little with each, lest a lone one push a table out.
    pub(super) fn allow_for(&self, morsel: &RecordBatch) {
        let bytes = if morsel.num_rows() == 1 { byte_size(morsel) } else { 0 };
        if bytes > self.spill.morsel.bytes {
            let most = (self.threads * MORSELS_PER_THREAD * bytes).min(self.spill.budget.limit() / 4 * 3);
            let mut working = self.working.lock();
            let more = most.saturating_sub(working.bytes()).min(2 * bytes);
            let _ = working.try_grow(more);
        }
    }

    /// The least memory limit under which a table that takes `cost` would not spill.
    pub(super) fn limit_for(&self, cost: usize) -> usize {
        cost + (cost / 3).clamp(MIN_WORKING_BYTES, self.resources.useful_threads() * WORKING_BYTES_PER_THREAD)
            + 1
    }

    /// For a reusable table that is complete: each of its probes reserves for itself.
    pub(super) fn release_working_memory(&self) {
        self.working.lock().shrink_to(0);
        self.spill.buffer_pool.empty();
    }

    /// The size that input is cut to, to be joined in memory: it then gives about one output batch.
    pub fn morsel(&self) -> BatchSize {
        let rows = self.resources.batch_rows.max(16 * 1024).min(self.spill.morsel.rows);
        BatchSize { rows, ..self.spill.morsel }
    }

    /// The size below which input is coalesced. Rows on their way to disk are split many ways, so need more.
    pub fn min_morsel(&self, is_spilling: bool) -> BatchSize {
        let BatchSize { rows, bytes } = self.spill.morsel;
        match self.resources.stress.get().morsel_rows {
            Some(_) => BatchSize { rows: 0, bytes: 0 },
            None if is_spilling => BatchSize { rows: rows / 4, bytes: bytes / 4 },
            None => BatchSize { rows: 8000, bytes: bytes / 8 },
        }
    }

    /// How `lanes` lanes make their output.
    pub(super) fn output_config(&self, lanes: usize) -> OutputConfig {
        // A deeper queue holds smaller batches.
        let shares = (2 * self.threads + 2) as f64
            / self.threads.max(lanes).saturating_add(1).saturating_mul(2).max(self.queue_depth) as f64;
        let bytes = ((self.spill.morsel.bytes as f64 * shares) as usize).max(4 * KIB);
        OutputConfig {
            size: BatchSize { rows: self.resources.batch_rows, bytes },
            buffer_pool: self.spill.buffer_pool.clone(),
            level: self.resources.level,
        }
    }

    /// A table that holds every column of `schema` that it is asked for, and can be marked.
    pub(super) fn config(
        &self,
        side: Side,
        schema: SchemaRef,
        keys: Vec<usize>,
        types: KeyTypes,
    ) -> TableConfig {
        let fetched: Vec<usize> = (0..schema.fields().len()).collect();
        // The output mostly takes the keys from the other side, and seldom needs the rows' numbers.
        let copied =
            fetched[..fetched.len() - 1].iter().copied().filter(|column| !keys.contains(column)).collect();
        let Resources { level, partitions, prefetch, seed, .. } = self.resources;
        let (budget, threads, constant_hash) =
            (self.spill.budget.clone(), self.threads, self.spill.constant_hash);
        TableConfig {
            side,
            schema,
            keys,
            types,
            fetched,
            copied,
            marks: true,
            needs_rows: true,
            budget,
            level,
            threads,
            partitions,
            prefetch,
            seed,
            constant_hash,
        }
    }

    /// A table of `side` that holds just what `spec` needs.
    pub(super) fn table_config_for(&self, spec: &JoinSpec, side: Side) -> Result<TableConfig> {
        let general =
            self.config(side, spec.schemas[side].clone(), spec.keys[side].clone(), spec.key_types(side)?);
        let (fetched, marks) = (spec.fetched(side), spec.policy.tracks(side));
        let needs_rows = marks || spec.policy.visits_all_pairs() || spec.condition.is_some();
        Ok(TableConfig { copied: fetched.clone(), fetched, marks, needs_rows, ..general })
    }
}
