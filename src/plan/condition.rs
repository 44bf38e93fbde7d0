//! The extra condition on pairs: SQL, a host's callback, or both.

use std::fmt::Debug;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;

use super::{JoinedColumns, PairCondition};
use crate::array::batches::assemble;
use crate::side::Both;
use crate::{Error, ErrorKind, Result, Side};

/// A test of rows. The layers above cannot tell SQL from a host's callback.
pub(crate) trait RowPredicate: Debug + Send + Sync {
    /// The rows where it is true. `columns` may be empty, hence `rows`.
    fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer>;
}

#[cfg(feature = "sql")]
impl RowPredicate for crate::sql::Predicate {
    fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        Self::test(self, columns, rows)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    /// The columns that the predicates read.
    pub columns: Arc<JoinedColumns>,
    /// A pair must pass all of them. There is at least one.
    pub(super) predicates: Vec<Arc<dyn RowPredicate>>,
}

impl Condition {
    /// Which of `pairs`, a batch with the condition's columns, match.
    pub fn test(&self, pairs: &RecordBatch) -> Result<BooleanBuffer> {
        let mut answers = self.predicates.iter().map(|it| it.test(pairs.columns(), pairs.num_rows()));
        let first = answers.next().expect("a condition has a predicate")?;
        answers.try_fold(first, |all, answer| Ok(&all & &answer?))
    }
}

#[derive(Debug)]
pub(super) struct Callback {
    pub host: Arc<dyn PairCondition>,
    /// For each side, where the columns that the host wants are among the condition's, and their fields.
    pub columns: Both<(Vec<usize>, SchemaRef)>,
}

impl RowPredicate for Callback {
    fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let side = |side: Side| {
            let (places, schema) = &self.columns[side];
            assemble(schema, places.iter().map(|&place| columns[place].clone()).collect(), rows)
        };
        let answer = self.host.test(&side(Side::Left)?, &side(Side::Right)?)?;
        if answer.len() != rows {
            let message = format!("the condition callback gave {} answers for {rows} pairs", answer.len());
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(answer.nulls().map_or_else(|| answer.values().clone(), |nulls| nulls.inner() & answer.values()))
    }
}
