//! One hash table, built cooperatively by the streams that will probe it.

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
use super::memory::{Parallelism, with_resources};
use super::metrics::JoinMetrics;
use super::scan_filter::ScanFilter;
use super::translation::Translation;

pub struct SharedTable {
    pub translation: Arc<Translation>,
    build: Build,
    lanes: usize,
    /// Reads the build side, and says whether it was empty.
    loading: Shared<BoxFuture<'static, SharedResult<bool>>>,
    probe: OnceLock<SharedResult<Probe>>,
    /// The first stream to open a lane takes it, and publishes it.
    scan_filter: Mutex<Option<Arc<ScanFilter>>>,
    abandoned: Mutex<Vec<Lane>>,
    metrics: JoinMetrics,
}

impl SharedTable {
    pub fn new(
        translation: Arc<Translation>,
        input: SendableRecordBatchStream,
        context: &TaskContext,
        parallelism: Parallelism,
        scan_filter: Option<Arc<ScanFilter>>,
        metrics: JoinMetrics,
    ) -> Result<Arc<Self>> {
        let options = with_resources(&translation.options, context, parallelism);
        let build = metrics.time_build(|| translation.start(&options))?;
        let loading = load(translation.clone(), build.clone(), input, metrics.clone())
            .map_err(Arc::new)
            .boxed()
            .shared();
        let (probe, abandoned) = Default::default();
        Ok(Arc::new(Self {
            translation,
            build,
            lanes: parallelism.lanes,
            loading,
            probe,
            scan_filter: scan_filter.into(),
            abandoned,
            metrics,
        }))
    }

    /// Helps to build the table. Returns a lane that probes it, and whether the table is empty.
    pub async fn lane(&self, metrics: &JoinMetrics) -> Result<(Lane, bool)> {
        let is_empty = self.loading.clone().await.map_err(DataFusionError::Shared)?;
        while self.work(metrics).await? {
            yield_now().await;
        }
        let probe = self.probe.get_or_init(|| metrics.time_build(|| self.start_probe()).map_err(Arc::new));
        let lane = probe.clone().map_err(DataFusionError::Shared)?.lane().map_err(host_error)?;
        let filter = self.scan_filter.lock().take();
        if let Some(filter) = filter {
            metrics.time_build(|| filter.complete(&self.build.table().map_err(host_error)?))?;
        }
        Ok((lane, is_empty))
    }

    /// Does one step of the build, and says whether more remain.
    async fn work(&self, metrics: &JoinMetrics) -> Result<bool> {
        poll_fn(|task| match metrics.time_build(|| self.build.work(task.waker())) {
            Ok(Step::Blocked) => Poll::Pending,
            step => Poll::Ready(step.map(|step| !matches!(step, Step::Finished)).map_err(host_error)),
        })
        .await
    }

    fn start_probe(&self) -> Result<Probe> {
        self.build.table().and_then(|table| table.probe(Lanes::Separate(self.lanes))).map_err(host_error)
    }

    /// Keeps open the lane of a stream that was dropped early. Build rows may match its unread input, so the
    /// other lanes must finish without returning any as unmatched.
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
    metrics: JoinMetrics,
) -> Result<bool> {
    let mut is_empty = true;
    while let Some(batch) = input.try_next().await? {
        is_empty &= batch.num_rows() == 0;
        metrics.time_build(|| build.push(translation.build.with_keys(batch)?).map_err(host_error))?;
        consume_budget().await;
    }
    drop(input);
    metrics.time_build(|| build.seal()).map_err(host_error)?;
    Ok(is_empty)
}
