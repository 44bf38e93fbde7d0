//! The first round: reads the keys, and learns the ranges, lengths and NULLs that the layouts depend on.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;

use super::{AfterRound, BuildInput, Round, TableConfig, group, into_inner, rank, rows_per_task, scatter};
use crate::Result;
use crate::array::batches::byte_size;
use crate::hashtable::row_layout::ColumnStatistics;
use crate::hashtable::{BuildBatch, HashTable, RowLayout};
use crate::key::{KeyLayout, KeyStatistics, Keys};
use crate::memory::Reservation;
use crate::simd::vectorized;

pub(super) struct CollectStatistics {
    config: TableConfig,
    batches: Vec<RecordBatch>,
    reservation: Reservation,
    groups: Vec<(Range<usize>, OnceLock<TaskStatistics>)>,
}

struct TaskStatistics {
    /// Each batch's keys, and its size in bytes.
    batches: Vec<(Keys, usize)>,
    keys: KeyStatistics,
    values: Vec<Option<ColumnStatistics>>,
}

impl TaskStatistics {
    fn none(config: &TableConfig) -> Self {
        let statistics =
            |column| config.fetched.binary_search(&column).is_ok().then(ColumnStatistics::default);
        let values = (0..config.schema.fields().len()).map(statistics).collect();
        Self { batches: Vec::new(), keys: KeyStatistics::empty(&config.types), values }
    }
}

impl CollectStatistics {
    pub fn new(config: TableConfig, batches: Vec<RecordBatch>, reservation: Reservation) -> Self {
        let sizes = || batches.iter().map(RecordBatch::num_rows);
        let groups = group(sizes(), rows_per_task(sizes().sum(), config.threads));
        let groups = groups.into_iter().map(|group| (group, OnceLock::new())).collect();
        Self { config, batches, reservation, groups }
    }
}

impl Round for CollectStatistics {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let (config, (group, out)) = (&self.config, &self.groups[task]);
        let mut found = TaskStatistics::none(config);
        for batch in &self.batches[group.clone()] {
            let keys = config.types.read(batch, &config.keys, config.side)?;
            vectorized!(config.level, _ => {
                found.keys.add(&keys);
                for (statistics, array) in found.values.iter_mut().zip(batch.columns()) {
                    if let Some(statistics) = statistics {
                        statistics.merge(&ColumnStatistics::of(array));
                    }
                }
            });
            found.batches.push((keys, byte_size(batch)));
        }
        out.get_or_init(|| found);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let Self { config, batches, mut reservation, groups } = into_inner(self);
        let mut all = TaskStatistics::none(&config);
        for found in groups.into_iter().filter_map(|(_, found)| found.into_inner()) {
            all.keys.merge(&found.keys);
            let values = all.values.iter_mut().flatten().zip(found.values.iter().flatten());
            values.for_each(|(all, some)| all.merge(some));
            all.batches.extend(found.batches);
        }
        let (mut numbered, mut keys, mut row_count) = (Vec::new(), Vec::new(), 0);
        for (batch, (batch_keys, byte_size)) in batches.into_iter().zip(all.batches) {
            let memory = Arc::new((config.budget.charge(byte_size), reservation.split(byte_size)));
            numbered.push(BuildBatch { batch, first: row_count, memory });
            row_count += batch_keys.rows;
            keys.push(batch_keys);
        }
        let layouts = |has_room| {
            let keys = KeyLayout::new(&all.keys, has_room, config.seed, config.constant_hash);
            let rows = RowLayout::new(&config, &numbered, &all.values, keys.row_bytes(), has_room);
            (keys, rows)
        };
        // Padded rows and texts in place are faster, but take more than was reserved.
        let fast = layouts(true);
        let overhead = |row_bytes| HashTable::overhead(row_count, row_bytes, config.marks);
        let extra = overhead(fast.1.bytes).saturating_sub(overhead(config.max_row_bytes()));
        let (key_layout, layout) = if reservation.try_grow(extra) { fast } else { layouts(false) };
        let build =
            BuildInput { config, batches: numbered, keys, row_count, key_layout, layout, reservation };
        match rank::suits(&build) {
            Some(greatest) => Ok(rank::start(build, greatest)),
            None => scatter::start(build),
        }
    }
}
