//! One hash table, which the tasks that will probe it make together.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use datafusion::common::{DataFusionError, Result, SharedResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use keyweld::operator::{Build, Lane, Lanes, Probe, Step};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::host_error;
use super::memory::with_resources;
use super::metrics::Metrics;
use super::scan_filter::ScanFilter;
use super::translation::Translation;

pub struct SharedTable {
    pub translation: Arc<Translation>,
    build: Build,
    lanes: usize,
    /// Reads the build side, and says whether it was empty.
    loading: Shared<BoxFuture<'static, SharedResult<bool>>>,
    probe: OnceLock<SharedResult<Probe>>,
    /// The first lane takes it.
    scan_filter: Mutex<Option<Arc<ScanFilter>>>,
    abandoned: Mutex<Vec<Lane>>,
    metrics: Metrics,
}

impl SharedTable {
    /// One of a join's `tables` tables, which `lanes` tasks will probe.
    pub fn new(
        translation: Arc<Translation>,
        input: SendableRecordBatchStream,
        context: &TaskContext,
        (tables, lanes): (usize, usize),
        scan_filter: Option<Arc<ScanFilter>>,
        metrics: Metrics,
    ) -> Result<Arc<Self>> {
        let options = with_resources(&translation.options, context, tables, lanes);
        let build = metrics.building(|| translation.start(&options))?;
        let loading = load(translation.clone(), build.clone(), input, metrics.clone())
            .map_err(Arc::new)
            .boxed()
            .shared();
        let (probe, abandoned) = Default::default();
        Ok(Arc::new(Self {
            translation,
            build,
            lanes,
            loading,
            probe,
            scan_filter: scan_filter.into(),
            abandoned,
            metrics,
        }))
    }

    /// Helps to make the table. Returns a lane into it, and whether it is empty.
    pub async fn lane(&self, metrics: &Metrics) -> Result<(Lane, bool)> {
        let is_empty = self.loading.clone().await.map_err(DataFusionError::Shared)?;
        while self.work(metrics).await? {
            yield_now().await;
        }
        let probe = self.probe.get_or_init(|| metrics.building(|| self.start_probe()).map_err(Arc::new));
        let lane = probe.clone().map_err(DataFusionError::Shared)?.lane().map_err(host_error)?;
        let filter = self.scan_filter.lock().take();
        if let Some(filter) = filter {
            metrics.building(|| filter.complete(&self.build.table().map_err(host_error)?))?;
        }
        Ok((lane, is_empty))
    }

    /// Does one task, and says whether more remain.
    async fn work(&self, metrics: &Metrics) -> Result<bool> {
        poll_fn(|task| match metrics.building(|| self.build.work(task.waker())) {
            Ok(Step::Blocked) => Poll::Pending,
            step => Poll::Ready(step.map(|step| !matches!(step, Step::Finished)).map_err(host_error)),
        })
        .await
    }

    fn start_probe(&self) -> Result<Probe> {
        self.build.table().and_then(|table| table.probe(Lanes::Separate(self.lanes))).map_err(host_error)
    }

    /// Keeps a lane open whose reader has gone. If it ended, the last lane would report build rows as
    /// unmatched that match the input which this one never read.
    pub fn abandon(&self, lane: Lane) {
        self.abandoned.lock().push(lane);
    }
}

impl Drop for SharedTable {
    fn drop(&mut self) {
        let control = self.build.control();
        self.metrics.record(&control.stats());
        control.cancel();
    }
}

async fn load(
    translation: Arc<Translation>,
    build: Build,
    mut input: SendableRecordBatchStream,
    metrics: Metrics,
) -> Result<bool> {
    let mut is_empty = true;
    while let Some(batch) = input.try_next().await? {
        is_empty &= batch.num_rows() == 0;
        metrics.building(|| build.push(translation.build.with_keys(batch)?).map_err(host_error))?;
        consume_budget().await;
    }
    drop(input);
    metrics.building(|| build.seal()).map_err(host_error)?;
    Ok(is_empty)
}
