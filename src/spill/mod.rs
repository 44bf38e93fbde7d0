//! Rows on disk: the files, how rows are divided among them, and how they come back.

mod codec;
mod intake;
mod pile;
mod router;
mod sorter;
mod spool;
mod store;
mod victims;

use std::sync::Arc;

pub(crate) use intake::{Admitted, Intake, Spilled};
pub(crate) use pile::{Loader, Partitioned, Piece, Pile, Sink};
pub(crate) use router::{Destination, Router, most_partitions};
pub(crate) use sorter::{Merge, RunWriter};
pub(crate) use spool::Spool;
pub(crate) use store::{DiskUse, Store};

use crate::array::batches::Size;
use crate::memory::{Budget, Recycler};
use crate::simd::Level;

/// What all of a join's spilling shares.
pub(crate) struct Space {
    pub store: Store,
    pub budget: Arc<Budget>,
    pub recycler: Arc<Recycler>,
    /// The most that one thread writes or reads at once.
    pub morsel: Size,
    pub level: Level,
    /// For tests: a table of more rows does not fit, and nothing else is kept in memory.
    pub table_rows: Option<usize>,
    /// For tests: all rows go to one partition.
    pub constant_hash: bool,
}

impl Space {
    /// A table of more rows does not fit, whatever the memory.
    pub fn most_table_rows(&self) -> usize {
        self.table_rows.unwrap_or(crate::hashtable::MOST_ROWS)
    }
}
