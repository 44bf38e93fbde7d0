//! One output partition: it pushes a partition of the probe side through one lane of Keyweld's operator.

use std::sync::Arc;
use std::task::Waker;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::RecordOutput;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use keyweld::operator::{Lane, Step};
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::host_error;
use super::metrics::JoinMetrics;
use super::table::SharedTable;

/// Output batches below the batch size divided by this are coalesced. Larger ones are not worth the copy.
const COALESCE_DIVISOR: usize = 16;

pub struct ProbeStream {
    table: Arc<SharedTable>,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    lane: Option<Lane>,
    /// Rows that a `LIMIT` still allows. It is 0 once the lane has finished.
    rows_left: usize,
    output: BatchCoalescer,
    metrics: JoinMetrics,
}

impl ProbeStream {
    pub fn start(
        table: Arc<SharedTable>,
        input: SendableRecordBatchStream,
        context: &TaskContext,
        fetch: Option<usize>,
        metrics: JoinMetrics,
    ) -> SendableRecordBatchStream {
        let batch_rows = context.session_config().batch_size();
        let (schema, rows_left) = (table.translation.output.clone(), fetch.unwrap_or(usize::MAX));
        let output = BatchCoalescer::new(schema.clone(), batch_rows)
            .with_biggest_coalesce_batch_size(Some(batch_rows / COALESCE_DIVISOR));
        let stream = Self { table, input: Some(input), lane: None, rows_left, output, metrics };
        let batches = futures::stream::try_unfold(stream, |mut stream| async move {
            Ok(stream.next().await?.map(|batch| (batch, stream)))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows_left > 0 && !self.output.has_completed_batch() {
            self.step().await?;
            if self.rows_left == 0 {
                self.output.finish_buffered_batch()?;
            }
        }
        Ok(self.output.next_completed_batch().map(|batch| batch.record_output(&self.metrics.baseline)))
    }

    async fn step(&mut self) -> Result<()> {
        let Self { table, input, rows_left, output, metrics, .. } = self;
        let translation = &table.translation;
        let Some(lane) = &mut self.lane else {
            let (lane, is_empty) = table.lane(metrics).await?;
            self.lane = Some(lane);
            input.take_if(|_| is_empty && translation.is_empty_without_build_rows);
            return Ok(());
        };
        // Under `Lanes::Separate` no lane waits for another, so none needs to be woken.
        match metrics.time_probe(|| lane.pull(Waker::noop())).map_err(host_error)? {
            Step::Output(batch) => {
                let rows = batch.num_rows().min(*rows_left);
                *rows_left -= rows;
                let batch = if rows < batch.num_rows() { batch.slice(0, rows) } else { batch };
                metrics
                    .time_probe(|| -> Result<()> { Ok(output.push_batch(translation.rename(batch)?)?) })?;
            }
            Step::NeedsInput => match next_input(input).await? {
                Some(batch) => metrics
                    .time_probe(|| lane.push(translation.probe.with_keys(batch)?).map_err(host_error))?,
                None => lane.finish(),
            },
            // After the input has ended, steps work on spilled rows and are long, so each one yields.
            Step::Working | Step::Blocked if input.is_none() => yield_now().await,
            Step::Working | Step::Blocked => consume_budget().await,
            Step::Finished => (self.lane, *rows_left) = (None, 0),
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

impl Drop for ProbeStream {
    fn drop(&mut self) {
        if let Some(lane) = self.lane.take() {
            self.table.abandon(lane);
        }
    }
}
