//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::metrics::Metrics;
use super::scan_filter::ScanFilter;
use super::sides::Sides;
use super::stream::Partition;
use super::table::SharedTable;
use super::translation::Translation;

/// A hash join that Keyweld runs. It keeps every promise of the [`HashJoinExec`] that it replaces.
pub struct KeyweldJoinExec {
    /// The description of the join, and the source of its properties. It is never executed.
    stock: HashJoinExec,
    translation: Arc<Translation>,
    run: Mutex<Option<Run>>,
    metrics: ExecutionPlanMetricsSet,
}

/// What the partitions of one execution share. The plan holds it only until the last of them has started,
/// so the streams alone keep a table alive.
struct Run {
    started: Vec<bool>,
    scan_filter: Option<Arc<ScanFilter>>,
    collected: Option<Arc<SharedTable>>,
}

impl KeyweldJoinExec {
    /// Takes over `join`, or says why Keyweld cannot.
    pub fn try_new(join: &HashJoinExec) -> Result<Self> {
        Ok(Self {
            translation: Arc::new(Translation::new(join)?),
            stock: join.builder().build()?,
            run: Mutex::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The join that this one replaces.
    pub fn stock(&self) -> &HashJoinExec {
        &self.stock
    }

    /// How many tables there are, and how many lanes each has.
    fn shape(&self) -> (usize, usize) {
        let partitions = self.stock.right.output_partitioning().partition_count();
        if self.stock.mode == PartitionMode::CollectLeft { (1, partitions) } else { (partitions, 1) }
    }

    /// Starts `partition` as a part of the current run, or of a new one.
    fn in_run<T>(
        &self,
        partition: usize,
        context: &TaskContext,
        start: impl FnOnce(&mut Run) -> Result<T>,
    ) -> Result<T> {
        let (tables, lanes) = self.shape();
        let built = self.stock.left.output_partitioning().partition_count();
        if built != tables || partition >= tables * lanes {
            return internal_err!(
                "KeyweldJoinExec cannot run partition {partition} in mode {:?} over {built} and {} partitions",
                self.stock.mode,
                tables * lanes
            );
        }
        let mut slot = self.run.lock();
        let mut run = match slot.take().filter(|run| !run.started[partition]) {
            Some(run) => run,
            None => {
                let tests_rows = context.session_config().options().execution.parquet.pushdown_filters;
                let scan_filter = ScanFilter::new(&self.stock, tests_rows)?.map(Arc::new);
                Run { started: vec![false; tables * lanes], scan_filter, collected: None }
            }
        };
        let started = start(&mut run)?;
        run.started[partition] = true;
        *slot = run.started.contains(&false).then_some(run);
        Ok(started)
    }

    fn build_input(
        &self,
        run: &Run,
        partition: usize,
        context: &Arc<TaskContext>,
        metrics: &Metrics,
    ) -> Result<SendableRecordBatchStream> {
        let input = self.stock.left.execute(partition, context.clone())?;
        match run.scan_filter.clone() {
            Some(filter) => filter.watch(input, metrics.clone()),
            None => Ok(input),
        }
    }

    fn execute_collected(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: Metrics,
    ) -> Result<SendableRecordBatchStream> {
        let table = self.in_run(partition, &context, |run| {
            if let Some(table) = &run.collected {
                return Ok(table.clone());
            }
            let (input, filter) = (self.build_input(run, 0, &context, &metrics)?, run.scan_filter.clone());
            let table = SharedTable::new(
                self.translation.clone(),
                input,
                &context,
                self.shape(),
                filter,
                metrics.clone(),
            )?;
            Ok(run.collected.insert(table).clone())
        })?;
        let input = self.stock.right.execute(partition, context.clone())?;
        Ok(Partition::stream(table, input, context.session_config().batch_size(), self.fetch(), metrics))
    }

    fn execute_partitioned(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: Metrics,
    ) -> Result<SendableRecordBatchStream> {
        let build =
            self.in_run(partition, &context, |run| self.build_input(run, partition, &context, &metrics))?;
        let probe = self.stock.right.execute(partition, context.clone())?;
        let (mut translation, shape, fetch) = (self.translation.clone(), self.shape(), self.fetch());
        let start = async move {
            let sides = match translation.options.ordered {
                true => Sides { build, probe, is_swapped: false },
                false => Sides::choose(build, probe, context.clone(), shape.0).await?,
            };
            if sides.is_swapped {
                translation = Arc::new(translation.swapped());
                metrics.record_swap();
            }
            let table = SharedTable::new(translation, sides.build, &context, shape, None, metrics.clone())?;
            Result::<_>::Ok(Partition::stream(
                table,
                sides.probe,
                context.session_config().batch_size(),
                fetch,
                metrics,
            ))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(start).try_flatten())))
    }
}

impl ExecutionPlan for KeyweldJoinExec {
    fn name(&self) -> &str {
        "KeyweldJoinExec"
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = Metrics::new(&self.metrics, partition);
        match self.stock.mode {
            PartitionMode::CollectLeft => self.execute_collected(partition, context, metrics),
            _ => self.execute_partitioned(partition, context, metrics),
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let join = self.stock.builder().recompute_properties().with_new_children(children)?.build()?;
        Ok(Arc::new(Self::try_new(&join)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::try_new(&self.stock.builder().reset_state().build()?)?))
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        let join = self.stock.builder().with_fetch(limit).build().ok()?;
        Some(Arc::new(Self::try_new(&join).ok()?))
    }

    fn fetch(&self) -> Option<usize> {
        self.stock.fetch()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.stock.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.stock.input_distribution_requirements()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.stock.maintains_input_order()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.stock.dynamic_expressions_produced()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.stock.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.stock.statistics_from_inputs(inputs, args)
    }
}

impl DisplayAs for KeyweldJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let stock = fmt::from_fn(|f| self.stock.fmt_as(format, f)).to_string();
        match stock.strip_prefix(self.stock.name()) {
            Some(details) => write!(f, "{}{details}", self.name()),
            None => f.write_str(&stock),
        }
    }
}

impl fmt::Debug for KeyweldJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.stock).finish()
    }
}
