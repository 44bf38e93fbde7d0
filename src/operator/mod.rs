//! The join as a state machine that owns no thread. A host drives it from its own.
//!
//! 1. Make a [`Build`], [`push`](Build::push) the build side into it, and [`seal`](Build::seal) it.
//! 2. Call [`Build::work`] until it says [`Step::Finished`], and take the [`Table`].
//! 3. Start a [`Probe`]. On each of its [`Lane`]s, push the other side and pull the result.
//!
//! Each step may use any number of threads, one included, and each call does a bounded amount of work.
//!
//! ```
//! # use std::sync::Arc;
//! # use std::task::Waker;
//! # use arrow_array::{ArrayRef, Int64Array, RecordBatch};
//! use keyweld::Options;
//! use keyweld::operator::{Build, Lanes, Step};
//! # let keys = |keys: Vec<i64>| RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from(keys)) as ArrayRef)]).unwrap();
//! let (left, right) = (keys(vec![1, 2, 3]), keys(vec![2, 3, 4]));
//!
//! let build = Build::new(&left.schema(), &right.schema(), &Options::on(["k"]))?;
//! build.push(right)?;
//! build.seal()?;
//! while !matches!(build.work(Waker::noop())?, Step::Finished) {}
//!
//! let mut lane = build.table()?.probe(Lanes::Separate(1))?.lane()?;
//! let (mut input, mut rows) = (Some(left), 0);
//! loop {
//!     match lane.pull(Waker::noop())? {
//!         Step::NeedsInput => match input.take() {
//!             Some(batch) => lane.push(batch)?,
//!             None => lane.finish(),
//!         },
//!         Step::Output(batch) => rows += batch.num_rows(),
//!         Step::Working | Step::Blocked => {}
//!         Step::Finished => break,
//!     }
//! }
//! assert_eq!(rows, 2);
//! # Ok::<(), keyweld::Error>(())
//! ```

mod build;
mod context;
mod control;
mod drain;
mod job_queue;
mod lane;
mod lane_input;
mod null_aware;
mod output;
mod probe;
mod runtime_filter;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use arrow_array::RecordBatch;

pub use build::Build;
pub(crate) use context::Context;
pub use control::Control;
pub use lane::Lane;
pub use probe::{Lanes, Probe};
pub use runtime_filter::RuntimeFilter;
pub use table::Table;

/// The answer to one call that did a bounded amount of work.
#[derive(Debug)]
pub enum Step {
    /// Push a batch into this lane, or finish it.
    NeedsInput,
    /// The next rows of the result.
    Output(RecordBatch),
    /// Work was done and more remains: call again.
    Working,
    /// Nothing can be done until other threads get further. The waker is woken then.
    Blocked,
    /// Nothing more will come from this call.
    Finished,
}
