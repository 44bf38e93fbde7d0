//! Tables that are built once and probed many times.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::building::{BuildWork, make_table};
use super::source::MorselSource;
use super::workers::Workers;
use super::{Input, Joined, Lineage};
use crate::error::contain;
use crate::operator::{Build, Table};
use crate::side::Both;
use crate::{Options, Phase, Result, Stats};

/// Reads `right` and builds a table that many joins can probe.
/// Of `options` it takes the keys (`on` or `right_on`), `nulls_equal` and the resources.
pub fn build(right: impl Into<Input>, options: &Options) -> Result<BuiltTable> {
    build_for(right.into(), options, &[])
}

fn build_for(right: Input, options: &Options, values: &[(String, String)]) -> Result<BuiltTable> {
    let lineage = Lineage::of_table(right.lineage(), values.to_vec());
    let build = Build::reusable(right.schema(), options)?;
    let (control, mut source) = (build.control(), MorselSource::new(right, build.projection().clone()));
    control.enter(Phase::Build);
    let table = control.run(|| {
        let mut workers = Workers::new(build.context(), source.size().unwrap_or(0));
        let building = BuildWork::start(build, &workers);
        loop {
            let table = make_table(&building, &mut source, &mut workers, &mut || Ok(()));
            let Some(upstream) = source.input.awaited() else { return table };
            let since = Instant::now();
            upstream.fetch(&mut || source.input.run_hooks());
            control.record(|stats| stats.input_wait_seconds += since.elapsed().as_secs_f64());
        }
    });
    source.input.close();
    table.map(|table| BuiltTable(table, lineage))
}

/// A reusable table. Clones share it, and any threads may probe it at once.
#[derive(Clone)]
pub struct BuiltTable(Table, Arc<Lineage>);

impl BuiltTable {
    /// A whole join with the table as its right side.
    /// The keys, `nulls_equal` and the resources that `options` leaves out are the table's.
    pub fn probe(&self, left: impl Into<Input>, options: &Options) -> Result<Joined> {
        let left = left.into();
        contain(|| {
            let (context, plan, options) = self.0.plan(left.schema(), options)?;
            let right = Input::from_batches(plan.projection.right.input.clone(), Vec::new())
                .with_lineage(self.1.clone());
            Joined::new(context, plan, options, Both { left, right }, Some(self.0.clone()))
        })
    }

    /// The metrics of the build, and how often the table was reused.
    pub fn stats(&self) -> Stats {
        self.0.control().stats()
    }
}

impl From<BuiltTable> for Table {
    fn from(table: BuiltTable) -> Self {
        table.0
    }
}

/// Only a table from [`Build::reusable`] can be probed this way.
impl From<Table> for BuiltTable {
    fn from(table: Table) -> Self {
        let input = Arc::new(Lineage::Scan { name: None, rows: None });
        Self(table, Arc::new(Lineage::Table { input, values: Vec::new() }))
    }
}

/// Keeps the last table for as long as its *comparison values* stay the same: the values that its input
/// depends on, such as the parameters of a correlated subquery.
pub struct TableCache {
    options: Options,
    state: Mutex<Cached>,
}

#[derive(Default)]
struct Cached {
    last: Option<(Vec<(String, String)>, BuiltTable)>,
    builds: u64,
    reuses: u64,
}

impl TableCache {
    /// An empty cache, whose tables are built with `options`.
    pub fn new(options: Options) -> Self {
        Self { options, state: Mutex::default() }
    }

    /// The last table if `values` (named, as text) are the last ones; else a new one from `right()`.
    /// The table's metrics count the cache's builds and reuses.
    pub fn get(
        &self,
        values: &[(String, String)],
        right: impl FnOnce() -> Result<Input>,
    ) -> Result<BuiltTable> {
        let mut state = self.state.lock();
        // The old table goes first, so that its memory is free for the new one.
        let table = match state.last.take().filter(|(last, _)| last == values) {
            Some((_, table)) => {
                state.reuses += 1;
                table
            }
            None => build_for(right()?, &self.options, values).inspect(|_| state.builds += 1)?,
        };
        table.0.set_cache_counts(state.builds, state.reuses);
        state.last = Some((values.to_vec(), table.clone()));
        Ok(table)
    }
}
