//! Chooses a partition's build side by the rows that really arrive, since the planner only estimated them.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use keyweld::MemoryPool;

use super::memory::PoolAccount;

/// A smaller table fits in the CPU's cache, so a swap would gain nothing.
const MIN_SWAP_ROWS: usize = 64 * 1024;
/// The sides swap if the build side has this many times the probe side's rows. A lower ratio would buffer
/// more probe rows in every join that was planned well.
const MIN_SWAP_RATIO: usize = 8;

pub struct JoinInputs {
    pub build: SendableRecordBatchStream,
    pub probe: SendableRecordBatchStream,
    pub is_swapped: bool,
}

impl JoinInputs {
    /// Buffers rows to count them, within the memory of one of `tables` hash tables. The streams that it
    /// returns still yield every row.
    pub async fn choose(
        build: SendableRecordBatchStream,
        probe: SendableRecordBatchStream,
        context: Arc<TaskContext>,
        tables: usize,
    ) -> Result<Self> {
        let build = ReadAhead::new(build, usize::MAX, PoolAccount::new(&context, tables)).await?;
        let is_large = build.has_ended && build.rows >= MIN_SWAP_ROWS;
        if !is_large {
            return Ok(Self { build: build.replay(), probe, is_swapped: false });
        }
        let probe =
            ReadAhead::new(probe, build.rows / MIN_SWAP_RATIO, PoolAccount::new(&context, tables)).await?;
        let is_swapped = probe.has_ended;
        let (build, probe) = if is_swapped { (probe, build) } else { (build, probe) };
        Ok(Self { build: build.replay(), probe: probe.replay(), is_swapped })
    }
}

/// The first batches of a stream, and the rest of it.
struct ReadAhead {
    /// Each with the bytes that are reserved for it.
    batches: VecDeque<(RecordBatch, usize)>,
    rows: usize,
    has_ended: bool,
    rest: SendableRecordBatchStream,
    account: PoolAccount,
}

impl ReadAhead {
    async fn new(rest: SendableRecordBatchStream, max_rows: usize, account: PoolAccount) -> Result<Self> {
        let mut read = Self { batches: VecDeque::new(), rows: 0, has_ended: false, rest, account };
        // The other half is for the hash table, which copies the batches before they are freed.
        let mut room = read.account.table_limit / 2;
        while let Some(batch) = read.rest.try_next().await? {
            let bytes = get_record_batch_memory_size(&batch);
            let fits = bytes <= room && read.account.try_reserve(bytes);
            read.rows += batch.num_rows();
            read.batches.push_back((batch, if fits { bytes } else { 0 }));
            if !fits || read.rows > max_rows {
                return Ok(read);
            }
            room -= bytes;
            tokio::task::coop::consume_budget().await;
        }
        read.has_ended = true;
        Ok(read)
    }

    fn replay(self) -> SendableRecordBatchStream {
        let Self { batches, has_ended, rest, account, .. } = self;
        let schema = rest.schema();
        let held = stream::iter(batches).map(move |(batch, bytes)| {
            account.release(bytes);
            Ok(batch)
        });
        let rest = stream::iter((!has_ended).then_some(rest)).flatten();
        Box::pin(RecordBatchStreamAdapter::new(schema, held.chain(rest)))
    }
}
