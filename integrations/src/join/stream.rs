//! One output partition: a lane that is fed from one partition of the probe side.

use std::sync::Arc;
use std::task::Waker;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::RecordOutput;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use keyweld::operator::{Lane, Step};
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::host_error;
use super::metrics::Metrics;
use super::table::SharedTable;

/// Smaller output is gathered into full batches. Larger output is not worth the copy.
const LEAST_SHARE_OF_BATCH: usize = 16;

pub struct Partition {
    table: Arc<SharedTable>,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    lane: Option<Lane>,
    /// Rows that a `LIMIT` still allows. It is 0 once the lane has finished.
    rows_wanted: usize,
    output: BatchCoalescer,
    metrics: Metrics,
}

impl Partition {
    pub fn stream(
        table: Arc<SharedTable>,
        input: SendableRecordBatchStream,
        batch_rows: usize,
        fetch: Option<usize>,
        metrics: Metrics,
    ) -> SendableRecordBatchStream {
        let (schema, rows_wanted) = (table.translation.output.clone(), fetch.unwrap_or(usize::MAX));
        let output = BatchCoalescer::new(schema.clone(), batch_rows)
            .with_biggest_coalesce_batch_size(Some(batch_rows / LEAST_SHARE_OF_BATCH));
        let partition = Self { table, input: Some(input), lane: None, rows_wanted, output, metrics };
        let batches = futures::stream::try_unfold(partition, |mut partition| async move {
            Ok(partition.next().await?.map(|batch| (batch, partition)))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows_wanted > 0 && !self.output.has_completed_batch() {
            self.step().await?;
            if self.rows_wanted == 0 {
                self.output.finish_buffered_batch()?;
            }
        }
        Ok(self.output.next_completed_batch().map(|batch| batch.record_output(&self.metrics.baseline)))
    }

    async fn step(&mut self) -> Result<()> {
        let Self { table, input, rows_wanted, output, metrics, .. } = self;
        let translation = &table.translation;
        let Some(lane) = &mut self.lane else {
            let (lane, is_empty) = table.lane(metrics).await?;
            self.lane = Some(lane);
            input.take_if(|_| is_empty && translation.needs_build_rows);
            return Ok(());
        };
        // A declared lane is never blocked, so there is nobody to wake.
        match metrics.joining(|| lane.pull(Waker::noop())).map_err(host_error)? {
            Step::Output(batch) => {
                let rows = batch.num_rows().min(*rows_wanted);
                *rows_wanted -= rows;
                let batch = if rows < batch.num_rows() { batch.slice(0, rows) } else { batch };
                metrics.joining(|| -> Result<()> { Ok(output.push_batch(translation.rename(batch)?)?) })?;
            }
            Step::NeedsInput => match next_input(input).await? {
                Some(batch) => {
                    metrics.joining(|| lane.push(translation.probe.with_keys(batch)?).map_err(host_error))?
                }
                None => lane.finish(),
            },
            // Steps on spilled rows are long, and no input comes between them to yield in.
            Step::Working | Step::Blocked if input.is_none() => yield_now().await,
            Step::Working | Step::Blocked => consume_budget().await,
            Step::Finished => (self.lane, *rows_wanted) = (None, 0),
        }
        Ok(())
    }
}

/// Drops the input at its end, so that the operators below give back their memory.
async fn next_input(input: &mut Option<SendableRecordBatchStream>) -> Result<Option<RecordBatch>> {
    let Some(stream) = input else { return Ok(None) };
    let batch = stream.try_next().await?;
    if batch.is_none() {
        *input = None;
    }
    Ok(batch)
}

impl Drop for Partition {
    fn drop(&mut self) {
        if let Some(lane) = self.lane.take() {
            self.table.abandon(lane);
        }
    }
}
