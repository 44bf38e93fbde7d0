//! The extra condition on pairs: SQL, a host's callback, or both.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;

use super::{JoinedColumns, PairCondition};
use crate::array::batches::assemble;
use crate::side::Both;
use crate::sql::Predicate;
use crate::{Error, ErrorKind, Result, Side};

#[derive(Debug)]
pub(super) struct Callback {
    pub host: Arc<dyn PairCondition>,
    /// The places in the shape of the columns that it wants, and their fields.
    pub columns: Both<(Vec<usize>, SchemaRef)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    /// The columns that it reads.
    pub shape: Arc<JoinedColumns>,
    pub(super) predicate: Option<Arc<Predicate>>,
    pub(super) callback: Option<Arc<Callback>>,
}

impl Condition {
    /// Which of `pairs`, a batch in the condition's shape, match.
    pub fn test(&self, pairs: &RecordBatch) -> Result<BooleanBuffer> {
        let rows = pairs.num_rows();
        let by_sql = self.predicate.as_ref().map(|sql| sql.test(pairs.columns(), rows)).transpose()?;
        let by_host = self.callback.as_ref().map(|callback| callback.test(pairs)).transpose()?;
        Ok(by_sql
            .into_iter()
            .chain(by_host)
            .reduce(|a, b| &a & &b)
            .unwrap_or_else(|| BooleanBuffer::new_set(rows)))
    }
}

impl Callback {
    fn test(&self, pairs: &RecordBatch) -> Result<BooleanBuffer> {
        let rows = pairs.num_rows();
        let side = |side: Side| {
            let (places, schema) = &self.columns[side];
            assemble(schema, places.iter().map(|&place| pairs.column(place).clone()).collect(), rows)
        };
        let answer = self.host.test(&side(Side::Left)?, &side(Side::Right)?)?;
        if answer.len() != rows {
            let message = format!("the condition callback gave {} answers for {rows} pairs", answer.len());
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(answer.nulls().map_or_else(|| answer.values().clone(), |nulls| nulls.inner() & answer.values()))
    }
}
