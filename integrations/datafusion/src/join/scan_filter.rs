//! Tells the probe side's scans which keys can match, through the join's dynamic filter.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{NullEquality, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, InListExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use keyweld::operator::{RuntimeFilter, Table};
use parking_lot::Mutex;

use super::float_keys::float_bits;
use super::host_error;
use super::metrics::JoinMetrics;

/// A scan prunes by a list of keys only while that is short.
const MAX_IN_LIST_ROWS: usize = 20;

/// The filter of one execution of a join. It is published when the whole build side has been read.
pub struct ScanFilter {
    target: Arc<DynamicFilterPhysicalExpr>,
    build_keys: Vec<PhysicalExprRef>,
    keys: Vec<PhysicalExprRef>,
    schema: SchemaRef,
    /// Whether one table holds every key, and so can say more than their range.
    is_collect_left: bool,
    /// Whether scans test each row, and do not only skip files, row groups and pages.
    filters_rows: bool,
    /// How many build inputs have not ended, and the key ranges of those that have.
    seen: Mutex<(usize, KeyRanges)>,
}

impl ScanFilter {
    /// `None` if DataFusion has planned no filter, or if probe rows with NULL keys matter.
    pub fn new(join: &HashJoinExec, tables: usize, filters_rows: bool) -> Result<Option<Self>> {
        let planned = join.dynamic_expressions_produced().pop();
        let target = planned.and_then(|filter| (filter as Arc<dyn Any + Send + Sync>).downcast().ok());
        let ignores_nulls = !join.null_aware && join.null_equality == NullEquality::NullEqualsNothing;
        let Some(target) = target.filter(|_| ignores_nulls) else { return Ok(None) };
        let (build_keys, keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
        let (schema, is_collect_left) = (join.right.schema(), join.mode == PartitionMode::CollectLeft);
        let seen = Mutex::new((tables, KeyRanges::new(&keys, &schema)?));
        Ok(Some(Self { target, build_keys, keys, schema, is_collect_left, filters_rows, seen }))
    }

    /// Passes on one table's build input, and records its key ranges.
    pub fn observe(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        metrics: JoinMetrics,
    ) -> Result<SendableRecordBatchStream> {
        let (schema, ranges) = (input.schema(), KeyRanges::new(&self.keys, &self.schema)?);
        let state = (self, input, ranges, metrics);
        let batches =
            futures::stream::try_unfold(state, |(filter, mut input, mut ranges, metrics)| async move {
                let Some(batch) = input.try_next().await? else {
                    return filter.report(ranges).map(|()| None);
                };
                metrics.time_build(|| ranges.add(&batch, &filter.build_keys))?;
                Ok(Some((batch, (filter, input, ranges, metrics))))
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    fn report(&self, ranges: KeyRanges) -> Result<()> {
        let (missing, all) = &mut *self.seen.lock();
        all.merge(ranges)?;
        *missing -= 1;
        if *missing == 0 && !self.is_collect_left { self.publish(all, None) } else { Ok(()) }
    }

    /// Publishes the filter of a collect-left join.
    pub fn complete(&self, table: &Table) -> Result<()> {
        let (_, all) = &mut *self.seen.lock();
        let membership = self.membership(table, all.rows)?;
        self.publish(all, membership)
    }

    fn publish(&self, ranges: &mut KeyRanges, membership: Option<PhysicalExprRef>) -> Result<()> {
        self.target.update(match ranges.rows {
            0 => lit(false),
            _ => conjunction(ranges.predicates(&self.keys)?.into_iter().chain(membership)),
        })?;
        self.target.mark_complete();
        Ok(())
    }

    /// Keyweld's filter takes another pass over the keys, so it is made only where a scan will use it.
    fn membership(&self, table: &Table, rows: usize) -> Result<Option<PhysicalExprRef>> {
        let is_short = rows <= MAX_IN_LIST_ROWS;
        if rows == 0 || !(is_short || self.filters_rows) {
            return Ok(None);
        }
        let Some(filter) = table.runtime_filter().map_err(host_error)? else { return Ok(None) };
        if let ([key], Some(list), true) = (&self.keys[..], filter.keys(), is_short)
            && let (list, data_type) = (list.column(0), key.data_type(&self.schema)?)
            && *list.data_type() == data_type
            && has_range(&data_type)
        {
            let list = InListExpr::try_new_from_array(key.clone(), list.clone(), false, &self.schema)?;
            return Ok(Some(Arc::new(list)));
        }
        Ok(Some(Arc::new(MayMatch { keys: self.keys.clone(), filter: Arc::new(filter) })))
    }
}

/// Floats are left out, since `-0.0` matches `0.0` but sorts below it.
fn has_range(data_type: &DataType) -> bool {
    data_type.is_integer()
        || data_type.is_decimal()
        || data_type.is_string()
        || matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// The minimum and maximum of each key that has an order.
struct KeyRanges {
    rows: usize,
    ranges: Vec<Option<(MinAccumulator, MaxAccumulator)>>,
}

impl KeyRanges {
    fn new(keys: &[PhysicalExprRef], schema: &Schema) -> Result<Self> {
        let range = |key: &PhysicalExprRef| {
            let data_type = key.data_type(schema)?;
            has_range(&data_type)
                .then(|| Ok((MinAccumulator::try_new(&data_type)?, MaxAccumulator::try_new(&data_type)?)))
                .transpose()
        };
        Ok(Self { rows: 0, ranges: keys.iter().map(range).collect::<Result<_>>()? })
    }

    fn add(&mut self, batch: &RecordBatch, keys: &[PhysicalExprRef]) -> Result<()> {
        self.rows += batch.num_rows();
        for (range, key) in self.ranges.iter_mut().zip(keys) {
            if let Some((min, max)) = range {
                let values = [key.evaluate(batch)?.into_array(batch.num_rows())?];
                min.update_batch(&values)?;
                max.update_batch(&values)?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        self.rows += other.rows;
        for (own, mut other) in self.ranges.iter_mut().flatten().zip(other.ranges.into_iter().flatten()) {
            own.0.update_batch(&[other.0.evaluate()?.to_array()?])?;
            own.1.update_batch(&[other.1.evaluate()?.to_array()?])?;
        }
        Ok(())
    }

    fn predicates(&mut self, keys: &[PhysicalExprRef]) -> Result<Vec<PhysicalExprRef>> {
        let mut predicates: Vec<PhysicalExprRef> = Vec::new();
        for (range, key) in self.ranges.iter_mut().zip(keys) {
            if let Some((min, max)) = range {
                for (operator, end) in [(Operator::GtEq, min.evaluate()?), (Operator::LtEq, max.evaluate()?)]
                {
                    predicates.push(Arc::new(BinaryExpr::new(key.clone(), operator, lit(end))));
                }
            }
        }
        Ok(predicates)
    }
}

/// Keyweld's Bloom filter as an expression.
struct MayMatch {
    keys: Vec<PhysicalExprRef>,
    filter: Arc<RuntimeFilter>,
}

impl PhysicalExpr for MayMatch {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let column = |key: &PhysicalExprRef| {
            Ok(("key", float_bits(key.evaluate(batch)?.into_array(batch.num_rows())?)?))
        };
        let columns: Vec<(&str, ArrayRef)> = self.keys.iter().map(column).collect::<Result<_>>()?;
        let passed = self.filter.test(&RecordBatch::try_from_iter(columns)?).map_err(host_error)?;
        Ok(ColumnarValue::Array(Arc::new(passed)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.keys.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, keys: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { keys, filter: self.filter.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for MayMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<String> = self.keys.iter().map(ToString::to_string).collect();
        write!(f, "keyweld_may_match({})", keys.join(", "))
    }
}

impl fmt::Debug for MayMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for MayMatch {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys && Arc::ptr_eq(&self.filter, &other.filter)
    }
}

impl Eq for MayMatch {}

impl Hash for MayMatch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.keys.hash(state);
    }
}
