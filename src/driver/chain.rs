//! Reads and drops a chain of joins in a loop, so that its length does not count against the stack.
//!
//! A join never calls the join that feeds it. It finds that input empty, suspends, and is resumed
//! once [`Upstream::fetch`] has put a batch there.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use parking_lot::Mutex;

use super::Joined;
use super::lineage::MAX_TABLES;
use crate::{Error, Result};

/// A chain's hooks grow with its length, so running them at each step of each join would take quadratic time.
const HOOK_PERIOD: Duration = Duration::from_millis(1);

thread_local! {
    static NESTED_READS: Cell<usize> = const { Cell::new(0) };
}

/// Runs `read`, which must not panic, unless this thread is inside too many reads already.
///
/// A join behind a caller's own stream looks like any other input, so such a chain does recurse, and its
/// length shows only when it is read.
pub(super) fn limit_nesting<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let joins = NESTED_READS.get() + 1;
    if joins >= MAX_TABLES {
        return Err(Error::invalid(format!("a chain of joins takes at most {MAX_TABLES} tables")));
    }
    NESTED_READS.set(joins);
    let result = read();
    NESTED_READS.set(joins - 1);
    result
}

/// How far a join got.
pub(super) enum Progress {
    /// Its next batch, its end or its error.
    Ready(Result<Option<RecordBatch>>),
    /// It is suspended until this input has a batch.
    NeedsInput(Upstream),
}

/// A join that is another's input. Clones share it.
#[derive(Clone)]
pub(super) struct Upstream(Arc<Mutex<UpstreamState>>);

struct UpstreamState {
    joined: Option<Joined>,
    fetched: Option<Result<Option<RecordBatch>>>,
    is_awaited: bool,
}

impl Upstream {
    pub fn new(joined: Joined) -> Self {
        Self(Arc::new(Mutex::new(UpstreamState { joined: Some(joined), fetched: None, is_awaited: false })))
    }

    /// Whether a read has found it empty. The error of that read only suspends the reader.
    pub fn is_awaited(&self) -> bool {
        self.0.lock().is_awaited
    }

    /// Runs the join, and those that it waits for, until it has something for its reader.
    /// `hooks` runs between steps, and ends the work with its error.
    pub fn fetch(self, hooks: &mut dyn FnMut() -> Result<()>) {
        let mut last_run = Instant::now();
        let mut check = || {
            if last_run.elapsed() >= HOOK_PERIOD {
                hooks()?;
                last_run = Instant::now();
            }
            Ok(())
        };
        let mut waiting = vec![self];
        while let Some(upstream) = waiting.pop() {
            let mut state = upstream.0.lock();
            let joined = state.joined.as_mut().expect("only `drop_all` takes it, after the last read");
            match joined.resume(None, &mut check) {
                Progress::Ready(next) => (state.fetched, state.is_awaited) = (Some(next), false),
                Progress::NeedsInput(input) => waiting.extend([upstream.clone(), input]),
            }
        }
    }

    /// Stops and drops these joins and all that feed them.
    pub fn drop_all(mut upstreams: Vec<Self>) {
        while let Some(upstream) = upstreams.pop() {
            let joined = upstream.0.lock().joined.take();
            upstreams.extend(joined.into_iter().flat_map(|mut joined| joined.take_upstreams()));
        }
    }
}

impl Iterator for Upstream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut state = self.0.lock();
        state.is_awaited = state.fetched.is_none();
        let next = state.fetched.take().unwrap_or_else(|| Err(Error::state("the input has no batch yet")));
        next.map_err(ArrowError::from).transpose()
    }
}
