//! Where a stream's rows come from. It outlives the streams, and keeps no table, thread or callback alive.

use std::sync::Arc;

use crate::operator::Control;
use crate::side::Both;
use crate::{Options, Stats};

pub(crate) enum Lineage {
    /// A caller's stream.
    Scan {
        name: Option<String>,
        rows: Option<u64>,
    },
    /// Streams one after another.
    Union(Vec<Arc<Lineage>>),
    /// A reusable table, and the comparison values that it was built for.
    Table {
        input: Arc<Lineage>,
        values: Vec<(String, String)>,
    },
    Join(Box<JoinRecord>),
    /// The last `joins` joins of a left-deep chain, which the caller sees as one.
    Chain {
        operator: &'static str,
        tokens: Vec<(&'static str, String)>,
        joins: usize,
        last: Arc<Lineage>,
    },
}

pub(crate) struct JoinRecord {
    pub options: Options,
    pub has_callback: bool,
    pub control: Control,
    pub inputs: Both<Arc<Lineage>>,
}

impl Lineage {
    pub fn of_join(options: &Options, control: Control, inputs: Both<Arc<Self>>) -> Arc<Self> {
        for feeder in [&inputs.left, &inputs.right].into_iter().filter_map(|input| input.last_join()) {
            control.add_feeder(feeder.control.clone());
        }
        let has_callback = options.callback.is_some();
        let options = Options { callback: None, memory_pool: None, ..options.clone() };
        Arc::new(Self::Join(Box::new(JoinRecord { options, has_callback, control, inputs })))
    }

    /// The join that makes this stream, the one that makes its left input, and so on.
    pub fn joins(&self) -> impl Iterator<Item = &JoinRecord> {
        std::iter::successors(self.last_join(), |join| join.inputs.left.last_join())
    }

    fn last_join(&self) -> Option<&JoinRecord> {
        match self {
            Self::Join(join) => Some(join),
            Self::Chain { last, .. } => last.last_join(),
            _ => None,
        }
    }

    pub fn stats(&self) -> Stats {
        let joins = if let Self::Chain { joins, .. } = self { *joins } else { 1 };
        let mut joins = self.joins().take(joins);
        let last = joins.next().map(|last| last.control.stats()).unwrap_or_default();
        joins.fold(last, with_earlier)
    }
}

/// Adds what an earlier join of a chain read, held and spilled. Times and table metrics stay the last join's.
fn with_earlier(mut stats: Stats, join: &JoinRecord) -> Stats {
    let earlier = join.control.stats();
    stats.memory_limit += join.options.memory_limit.unwrap_or(0);
    stats.disk_limit = stats.disk_limit.zip(earlier.disk_limit).map(|(a, b)| a + b);
    stats.left_rows = earlier.left_rows;
    stats.left_rows_matched = None;
    stats.right_rows += earlier.right_rows;
    stats.peak_memory_bytes += earlier.peak_memory_bytes;
    stats.needed_memory_bytes += earlier.needed_memory_bytes;
    stats.peak_disk_bytes += earlier.peak_disk_bytes;
    stats.spilled_bytes += earlier.spilled_bytes;
    stats.spilled_partitions += earlier.spilled_partitions;
    stats.spill_rounds = stats.spill_rounds.max(earlier.spill_rounds);
    stats.spill_dir = stats.spill_dir.or(earlier.spill_dir);
    stats.table_builds += earlier.table_builds;
    stats
}
