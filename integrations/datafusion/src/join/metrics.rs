//! The metrics that `EXPLAIN ANALYZE` shows.

use datafusion::common::instant::Instant;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, Time};
use keyweld::Stats;

/// One partition's metrics.
#[derive(Clone)]
pub struct JoinMetrics {
    pub baseline: BaselineMetrics,
    build_time: Time,
    join_time: Time,
    set: ExecutionPlanMetricsSet,
    partition: usize,
}

impl JoinMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        Self {
            baseline: BaselineMetrics::new(set, partition),
            build_time: MetricBuilder::new(set).subset_time("build_time", partition),
            join_time: MetricBuilder::new(set).subset_time("join_time", partition),
            set: set.clone(),
            partition,
        }
    }

    pub fn time_build<T>(&self, work: impl FnOnce() -> T) -> T {
        self.timed(&self.build_time, work)
    }

    pub fn time_probe<T>(&self, work: impl FnOnce() -> T) -> T {
        self.timed(&self.join_time, work)
    }

    fn timed<T>(&self, phase: &Time, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        let elapsed = start.elapsed();
        phase.add_duration(elapsed);
        self.baseline.elapsed_compute().add_duration(elapsed);
        result
    }

    pub fn record_swap(&self) {
        MetricBuilder::new(&self.set).counter("swapped_sides", self.partition).add(1);
    }

    /// Adds the statistics of one hash table and of all the streams that probed it.
    pub fn record(&self, stats: &Stats) {
        let (metric, partition) = (|| MetricBuilder::new(&self.set), self.partition);
        let (build_rows, probe_rows) = match stats.build_side {
            keyweld::Side::Left => (stats.left_rows, stats.right_rows),
            keyweld::Side::Right => (stats.right_rows, stats.left_rows),
        };
        for (name, count) in [
            ("build_input_rows", build_rows),
            ("input_rows", probe_rows),
            ("distinct_keys", stats.distinct_keys),
            ("lookups_found", stats.lookups_found),
        ] {
            metric().counter(name, partition).add(count as usize);
        }
        metric().spill_count(partition).add(stats.spilled_partitions as usize);
        metric().spilled_bytes(partition).add(stats.spilled_bytes as usize);
        metric().peak_memory_usage("peak_mem_used", partition).set(stats.peak_memory_bytes as usize);
    }
}
