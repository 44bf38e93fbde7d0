//! A join's filter, which DataFusion evaluates on the pairs that Keyweld finds.

use datafusion::arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{JoinSide, Result};
use datafusion::physical_plan::joins::utils::JoinFilter;
use keyweld::{Error, ErrorKind, PairCondition, Side};

use super::translation::column_name;

#[derive(Debug)]
pub struct FilterCondition {
    filter: JoinFilter,
    build_side: Side,
}

impl FilterCondition {
    pub fn new(filter: JoinFilter, build_side: Side) -> Self {
        Self { filter, build_side }
    }

    /// Whether DataFusion's `host_side` is Keyweld's `side`. DataFusion's left is the build side.
    fn is_on(&self, host_side: JoinSide, side: Side) -> bool {
        (host_side == JoinSide::Left) == (side == self.build_side)
    }

    fn evaluate(&self, left: &RecordBatch, right: &RecordBatch) -> Result<BooleanArray> {
        let (rows, mut left, mut right) = (left.num_rows(), left.columns().iter(), right.columns().iter());
        let columns = self.filter.column_indices().iter().filter_map(|column| {
            if self.is_on(column.side, Side::Left) { left.next() } else { right.next() }.cloned()
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let pairs =
            RecordBatch::try_new_with_options(self.filter.schema().clone(), columns.collect(), &options)?;
        let answers = self.filter.expression().evaluate(&pairs)?.into_array(rows)?;
        Ok(as_boolean_array(&answers)?.clone())
    }
}

impl PairCondition for FilterCondition {
    fn columns(&self, side: Side) -> Vec<String> {
        let own = self.filter.column_indices().iter().filter(|column| self.is_on(column.side, side));
        own.map(|column| column_name(column.side, column.index)).collect()
    }

    fn test(&self, left: &RecordBatch, right: &RecordBatch) -> keyweld::Result<BooleanArray> {
        self.evaluate(left, right).map_err(|error| Error::new(ErrorKind::Input, error.strip_backtrace()))
    }
}
