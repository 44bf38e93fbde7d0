//! The first round: reads the keys, and learns the ranges, lengths and NULLs that the layouts depend on.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;

use super::{BuildInput, Next, Round, TableConfig, group, rank, rows_per_task, scatter, sole};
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
    /// Each batch's keys and byte_size.
    batches: Vec<(Keys, usize)>,
    keys: KeyStatistics,
    values: Vec<Option<ColumnStatistics>>,
}

impl TaskStatistics {
    fn none(config: &TableConfig) -> Self {
        let statistics = |column| config.fetched.contains(&column).then(ColumnStatistics::default);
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
        let mut statistics_of_task = TaskStatistics::none(config);
        for batch in &self.batches[group.clone()] {
            let keys = config.types.read(batch, &config.keys, config.side)?;
            vectorized!(config.level, _ => {
                statistics_of_task.keys.add(&keys);
                for (statistics, array) in statistics_of_task.values.iter_mut().zip(batch.columns()) {
                    if let Some(statistics) = statistics {
                        statistics.merge(&ColumnStatistics::of(array));
                    }
                }
            });
            statistics_of_task.batches.push((keys, byte_size(batch)));
        }
        out.get_or_init(|| statistics_of_task);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { config, batches, mut reservation, groups } = sole(self);
        let mut all = TaskStatistics::none(&config);
        for statistics_of_task in
            groups.into_iter().filter_map(|(_, statistics_of_task)| statistics_of_task.into_inner())
        {
            all.keys.merge(&statistics_of_task.keys);
            let values = all.values.iter_mut().flatten().zip(statistics_of_task.values.iter().flatten());
            values.for_each(|(all, some)| all.merge(some));
            all.batches.extend(statistics_of_task.batches);
        }
        let (mut numbered, mut keys, mut row_count) = (Vec::new(), Vec::new(), 0);
        for (batch, (batch_keys, byte_size)) in batches.into_iter().zip(all.batches) {
            let hold = Arc::new((config.budget.charge(byte_size), reservation.split(byte_size)));
            numbered.push(BuildBatch { batch, first: row_count, hold });
            row_count += batch_keys.rows;
            keys.push(batch_keys);
        }
        let layouts = |has_room| {
            let keys = KeyLayout::new(&all.keys, has_room, config.seed, config.constant_hash);
            let rows = RowLayout::new(
                &config.schema,
                &all.values,
                &config.copied,
                keys.row_bytes(),
                config.marks,
                has_room,
            );
            (keys, rows)
        };
        let has_room = layouts(true);
        let overhead = |row_bytes| HashTable::overhead(row_count, row_bytes, config.marks);
        let extra = overhead(has_room.1.bytes).saturating_sub(overhead(config.max_row_bytes()));
        let (key_layout, layout) = if reservation.try_grow(extra) { has_room } else { layouts(false) };
        let build =
            BuildInput { config, batches: numbered, keys, row_count, key_layout, layout, reservation };
        match rank::suits(&build) {
            Some(greatest) => Ok(rank::start(build, greatest)),
            None => scatter::start(build),
        }
    }
}
