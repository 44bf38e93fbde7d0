//! Where a stream's rows come from. It outlives the streams, and keeps no table, thread or callback alive.

use std::sync::Arc;

use crate::operator::Control;
use crate::side::Both;
use crate::{Error, Options, Result, Stats};

/// The most inputs of one chain of joins. A reusable table counts as one.
pub(super) const MAX_TABLES: usize = 1024;
/// A reusable table forgets an input of more operators than this. Otherwise a loop that builds each table
/// from probes of the last would grow a plan without end.
const MAX_TABLE_OPERATORS: usize = 256;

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
    tables: usize,
    operators: usize,
}

impl Lineage {
    pub fn of_join(options: &Options, control: Control, inputs: Both<Arc<Self>>) -> Result<Arc<Self>> {
        let tables = inputs.left.tables() + inputs.right.tables();
        if tables > MAX_TABLES {
            return Err(Error::invalid(format!(
                "a chain of joins takes at most {MAX_TABLES} tables, not {tables}; read a result and join its rows"
            )));
        }
        let operators = 1 + inputs.left.operators() + inputs.right.operators();
        for feeder in [&inputs.left, &inputs.right].into_iter().filter_map(|input| input.last_join()) {
            control.add_feeder(&feeder.control);
        }
        let has_callback = options.callback.is_some();
        let options = Options { callback: None, memory_pool: None, ..options.clone() };
        let record = JoinRecord { options, has_callback, control, inputs, tables, operators };
        Ok(Arc::new(Self::Join(Box::new(record))))
    }

    pub fn of_table(input: Arc<Self>, values: Vec<(String, String)>) -> Arc<Self> {
        let input = if input.operators() > MAX_TABLE_OPERATORS { Self::unnamed_scan() } else { input };
        Arc::new(Self::Table { input, values })
    }

    fn unnamed_scan() -> Arc<Self> {
        Arc::new(Self::Scan { name: None, rows: None })
    }

    fn tables(&self) -> usize {
        match self {
            Self::Scan { .. } | Self::Table { .. } => 1,
            Self::Union(inputs) => inputs.iter().map(|input| input.tables()).sum(),
            Self::Join(join) => join.tables,
            Self::Chain { last, .. } => last.tables(),
        }
    }

    fn operators(&self) -> usize {
        match self {
            Self::Scan { .. } => 1,
            Self::Union(inputs) => 1 + inputs.iter().map(|input| input.operators()).sum::<usize>(),
            Self::Join(join) => join.operators,
            Self::Table { input, .. } | Self::Chain { last: input, .. } => 1 + input.operators(),
        }
    }

    /// Moves out those of its inputs that have inputs themselves.
    fn detach_inputs(&mut self, detached: &mut Vec<Arc<Self>>) {
        let detach = |input: &mut Arc<Self>| {
            if !matches!(**input, Self::Scan { .. }) {
                detached.push(std::mem::replace(input, Self::unnamed_scan()));
            }
        };
        match self {
            Self::Scan { .. } => {}
            Self::Union(inputs) => inputs.iter_mut().for_each(detach),
            Self::Join(join) => [&mut join.inputs.left, &mut join.inputs.right].into_iter().for_each(detach),
            Self::Table { input, .. } | Self::Chain { last: input, .. } => {
                [input].into_iter().for_each(detach)
            }
        }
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

impl Drop for Lineage {
    /// A loop, since recursion down a long chain could overflow the stack.
    fn drop(&mut self) {
        let mut detached = Vec::new();
        self.detach_inputs(&mut detached);
        while let Some(input) = detached.pop() {
            if let Some(mut input) = Arc::into_inner(input) {
                input.detach_inputs(&mut detached);
            }
        }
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
