//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExprRef};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs, execute_stream,
};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::input_pool::input_context;
use super::memory::Parallelism;
use super::metrics::JoinMetrics;
use super::properties::{JoinGuarantees, maintains_probe_order, plan_properties};
use super::scan_filter::ScanFilter;
use super::sides::JoinInputs;
use super::stream::ProbeStream;
use super::table::SharedTable;
use super::translation::Translation;

/// A hash join that Keyweld runs in the place of a [`HashJoinExec`].
pub struct KeyweldJoinExec {
    /// The description of the join. It is never executed.
    stock: HashJoinExec,
    guarantees: JoinGuarantees,
    properties: Arc<PlanProperties>,
    translation: Arc<Translation>,
    execution: Mutex<Option<Execution>>,
    metrics: ExecutionPlanMetricsSet,
}

/// What the partitions of one execution share. The plan holds it only until the last of them has started,
/// so that dropping the streams frees the table.
struct Execution {
    started: Vec<bool>,
    scan_filter: Option<Arc<ScanFilter>>,
    /// The one table of a collect-left join.
    table: Option<Arc<SharedTable>>,
}

impl KeyweldJoinExec {
    /// Takes over `join`, or says why Keyweld cannot. It keeps the probe side's order wherever a consumer
    /// could depend on it; [`KeyweldJoins`](crate::KeyweldJoins) sees the consumers, and so can do with less.
    pub fn try_new(join: &HashJoinExec) -> Result<Self> {
        let probe_order = join.right.output_ordering().is_some() || partition_count(&join.right) == 1;
        Self::with_guarantees(join, JoinGuarantees { probe_order, single_partition: false })
    }

    /// As [`try_new`](Self::try_new), for a caller that knows what the plan depends on.
    pub fn with_guarantees(join: &HashJoinExec, guarantees: JoinGuarantees) -> Result<Self> {
        let mut stock = join.builder();
        if guarantees.single_partition && partition_count(&join.right) > 1 {
            let probe = Arc::new(CoalescePartitionsExec::new(join.right.clone()));
            stock = stock.with_new_children(vec![join.left.clone(), probe])?;
        }
        let stock = stock.build()?;
        let properties = plan_properties(&stock)?;
        let is_ordered = maintains_probe_order(&stock)
            && (guarantees.probe_order || properties.output_ordering().is_some());
        Ok(Self {
            translation: Arc::new(Translation::new(&stock, is_ordered)?),
            stock,
            guarantees,
            properties,
            execution: Mutex::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The join that this one replaces.
    pub fn stock(&self) -> &HashJoinExec {
        &self.stock
    }

    /// What this join keeps beyond its plan properties.
    pub fn guarantees(&self) -> JoinGuarantees {
        self.guarantees
    }

    fn rebuild(&self, stock: HashJoinExecBuilder) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::with_guarantees(&stock.build()?, self.guarantees)?))
    }

    fn is_collect_left(&self) -> bool {
        self.stock.mode == PartitionMode::CollectLeft
    }

    fn parallelism(&self) -> Parallelism {
        let partitions = partition_count(&self.stock.right);
        let (tables, lanes) = if self.is_collect_left() { (1, partitions) } else { (partitions, 1) };
        Parallelism { tables, lanes }
    }

    /// Starts `partition` as a part of the current execution, or of a new one if it has already started.
    fn start<T>(
        &self,
        partition: usize,
        context: &TaskContext,
        start: impl FnOnce(&mut Execution) -> Result<T>,
    ) -> Result<T> {
        let (build, probe) = (partition_count(&self.stock.left), partition_count(&self.stock.right));
        if partition >= probe || !self.is_collect_left() && build != probe {
            return internal_err!(
                "KeyweldJoinExec cannot run partition {partition} in mode {:?} over {build} and {probe} partitions",
                self.stock.mode
            );
        }
        let mut current = self.execution.lock();
        let mut execution = match current.take().filter(|execution| !execution.started[partition]) {
            Some(execution) => execution,
            None => {
                let filters_rows = context.session_config().options().execution.parquet.pushdown_filters;
                let scan_filter = ScanFilter::new(&self.stock, self.parallelism().tables, filters_rows)?;
                Execution { started: vec![false; probe], scan_filter: scan_filter.map(Arc::new), table: None }
            }
        };
        let started = start(&mut execution)?;
        execution.started[partition] = true;
        *current = execution.started.contains(&false).then_some(execution);
        Ok(started)
    }

    /// The rows for the table that `partition` probes.
    fn build_input(
        &self,
        execution: &Execution,
        partition: usize,
        context: &Arc<TaskContext>,
        metrics: &JoinMetrics,
    ) -> Result<SendableRecordBatchStream> {
        let input = if self.is_collect_left() {
            execute_stream(self.stock.left.clone(), context.clone())?
        } else {
            self.stock.left.execute(partition, context.clone())?
        };
        match execution.scan_filter.clone() {
            Some(filter) => filter.observe(input, metrics.clone()),
            None => Ok(input),
        }
    }

    fn execute_collect_left(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: JoinMetrics,
    ) -> Result<SendableRecordBatchStream> {
        let table = self.start(partition, &context, |execution| {
            if let Some(table) = &execution.table {
                return Ok(table.clone());
            }
            let table = SharedTable::new(
                self.translation.clone(),
                self.build_input(execution, partition, &context, &metrics)?,
                &context,
                self.parallelism(),
                execution.scan_filter.clone(),
                metrics.clone(),
            )?;
            Ok(execution.table.insert(table).clone())
        })?;
        let probe = self.stock.right.execute(partition, context.clone())?;
        Ok(ProbeStream::start(table, probe, &context, self.fetch(), metrics))
    }

    fn execute_partitioned(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: JoinMetrics,
    ) -> Result<SendableRecordBatchStream> {
        let build = self.start(partition, &context, |execution| {
            self.build_input(execution, partition, &context, &metrics)
        })?;
        let probe = self.stock.right.execute(partition, context.clone())?;
        let (mut translation, parallelism, fetch) =
            (self.translation.clone(), self.parallelism(), self.fetch());
        let start = async move {
            let inputs = if translation.options.ordered {
                JoinInputs { build, probe, is_swapped: false }
            } else {
                JoinInputs::choose(build, probe, context.clone(), parallelism.tables).await?
            };
            if inputs.is_swapped {
                translation = Arc::new(translation.swapped());
                metrics.record_swap();
            }
            let table =
                SharedTable::new(translation, inputs.build, &context, parallelism, None, metrics.clone())?;
            Result::<_>::Ok(ProbeStream::start(table, inputs.probe, &context, fetch, metrics))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(start).try_flatten())))
    }
}

fn partition_count(plan: &Arc<dyn ExecutionPlan>) -> usize {
    plan.output_partitioning().partition_count()
}

impl ExecutionPlan for KeyweldJoinExec {
    fn name(&self) -> &str {
        "KeyweldJoinExec"
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = JoinMetrics::new(&self.metrics, partition);
        if self.is_collect_left() {
            self.execute_collect_left(partition, context, metrics)
        } else {
            self.execute_partitioned(partition, input_context(&context, self.parallelism().tables), metrics)
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rebuild(self.stock.builder().recompute_properties().with_new_children(children)?)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        self.rebuild(self.stock.builder().reset_state())
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        self.rebuild(self.stock.builder().with_fetch(limit)).ok()
    }

    fn fetch(&self) -> Option<usize> {
        self.stock.fetch()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.stock.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        if self.guarantees.single_partition {
            InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2])
        } else {
            self.stock.input_distribution_requirements()
        }
    }

    /// Always false, although the output ordering may follow the probe side's. DataFusion pushes sorts through
    /// a node that says true, and takes the columns of one that it does not know to be those of its inputs,
    /// side by side. After a projection or a semi join it would sort by the wrong column.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![false; 2]
    }

    /// The probe side's present order, if consumers depend on it. Without this, a planner that runs again
    /// would remove the sorts below as useless.
    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let is_needed = self.guarantees.probe_order && maintains_probe_order(&self.stock);
        vec![None, self.stock.right.output_ordering().filter(|_| is_needed).cloned().map(Into::into)]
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
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.stock).field(&self.guarantees).finish()
    }
}
