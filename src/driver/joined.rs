//! The lazy result of a join.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::chain::{Progress, Upstream, limit_nesting};
use super::execution::Execution;
use super::source::known_build_side;
use super::{Input, Lineage};
use crate::error::contain;
use crate::operator::{Context, Table};
use crate::plan::JoinPlan;
use crate::side::Both;
use crate::{Control, Options, Result, Stats};

/// Checks the options and returns the lazy result. No row is read until it is.
pub fn join(left: impl Into<Input>, right: impl Into<Input>, options: &Options) -> Result<Joined> {
    let (left, right) = (left.into(), right.into());
    contain(|| {
        let plan =
            Arc::new(JoinPlan::bind(Both { left: left.schema(), right: right.schema() }, options, None)?);
        let context = Context::new(options, plan.max_columns(), None)?;
        Joined::new(context, plan, options.clone(), Both { left, right }, None)
    })
}

type Reshape = Box<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send>;

/// A lazy stream of output batches. Dropping it stops the join and frees all that it holds.
pub struct Joined {
    schema: SchemaRef,
    control: Control,
    lineage: Arc<Lineage>,
    /// Gives each batch its last form.
    reshape: Option<Reshape>,
    state: JoinedState,
    last_return: Option<Instant>,
    /// When it began to wait for the join that feeds it.
    suspended_at: Option<Instant>,
}

enum JoinedState {
    Open(Box<Execution>),
    Ended,
    /// The join's control has the error.
    Failed,
}

impl Joined {
    pub(super) fn new(
        context: Arc<Context>,
        plan: Arc<JoinPlan>,
        options: Options,
        inputs: Both<Input>,
        reused: Option<Table>,
    ) -> Result<Self> {
        let side = known_build_side(&options, Both::from_fn(|side| inputs[side].rows()));
        context.control.record(|stats| stats.build_side = side.unwrap_or_default());
        let lineage = Lineage::of_join(
            &options,
            context.control.clone(),
            Both::from_fn(|side| inputs[side].lineage()),
        )?;
        let (schema, control) = (plan.schema.clone(), context.control.clone());
        let execution = Execution::new(context, plan, options, inputs, reused);
        Ok(Self {
            schema,
            control,
            lineage,
            reshape: None,
            state: JoinedState::Open(Box::new(execution)),
            last_return: None,
            suspended_at: None,
        })
    }

    /// The metrics so far. They are complete once the stream has ended.
    pub fn stats(&self) -> Stats {
        self.lineage.stats()
    }

    /// An input with its columns and its number of tables but no rows, to try a further join on.
    #[doc(hidden)]
    pub fn without_rows(&self) -> Input {
        Input::from_batches(self.schema.clone(), Vec::new()).with_lineage(self.lineage.clone())
    }

    pub(crate) fn lineage(&self) -> &Arc<Lineage> {
        &self.lineage
    }

    /// Returns each batch changed into one of `schema`.
    pub(crate) fn reshaped(self, schema: SchemaRef, reshape: Reshape) -> Self {
        Self { schema, reshape: Some(reshape), ..self }
    }

    /// Presents this join and those before it, `joins` in all, as one operator.
    pub(crate) fn ending_chain(
        self,
        operator: &'static str,
        tokens: Vec<(&'static str, String)>,
        joins: usize,
    ) -> Self {
        Self { lineage: Arc::new(Lineage::Chain { operator, tokens, joins, last: self.lineage }), ..self }
    }

    /// A handle with which any thread can cancel the join, make it spill, or read its metrics.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The next batch, or `None` at the end. After an error, every call gives that error.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.next_batch_by(None)
    }

    /// As `next_batch`, but a probe that has no rows by `deadline` gives an empty batch.
    #[doc(hidden)]
    pub fn next_batch_by(&mut self, deadline: Option<Instant>) -> Result<Option<RecordBatch>> {
        limit_nesting(|| {
            loop {
                match self.resume(deadline, &mut || Ok(())) {
                    Progress::Ready(next) => return next,
                    Progress::NeedsInput(input) => {
                        input.fetch(&mut || self.inputs().try_for_each(Input::run_hooks))
                    }
                }
            }
        })
    }

    fn inputs(&mut self) -> impl Iterator<Item = &mut Input> {
        let execution =
            if let JoinedState::Open(execution) = &mut self.state { Some(execution) } else { None };
        execution.into_iter().flat_map(|execution| execution.inputs())
    }

    pub(super) fn take_upstreams(&mut self) -> Vec<Upstream> {
        self.inputs().flat_map(Input::take_upstreams).collect()
    }

    /// Works until it has a batch, or needs one from another join. `check` runs between steps.
    pub(super) fn resume(
        &mut self,
        deadline: Option<Instant>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Progress {
        let execution = match &mut self.state {
            JoinedState::Open(execution) => execution,
            JoinedState::Ended => return Progress::Ready(Ok(None)),
            JoinedState::Failed => return Progress::Ready(self.control.check().map(|()| None)),
        };
        if let Some(since) = self.last_return.take() {
            self.control.record(|stats| stats.output_wait_seconds += since.elapsed().as_secs_f64());
        }
        if let Some(since) = self.suspended_at.take() {
            self.control.record(|stats| stats.input_wait_seconds += since.elapsed().as_secs_f64());
        }
        let mut awaited = None;
        let next = self.control.run(|| match (execution.next(deadline, check), &self.reshape) {
            (Ok(Some(batch)), Some(reshape)) => reshape(&batch).map(Some),
            (Err(error), _) => {
                awaited = execution.inputs().into_iter().find_map(|input| input.awaited());
                if awaited.is_some() { Ok(None) } else { Err(error) }
            }
            (next, _) => next,
        });
        if let Some(upstream) = awaited {
            self.suspended_at = Some(Instant::now());
            return Progress::NeedsInput(upstream);
        }
        self.last_return = Some(Instant::now());
        if !matches!(next, Ok(Some(_))) {
            self.state = if next.is_err() { JoinedState::Failed } else { JoinedState::Ended };
        }
        Progress::Ready(next)
    }
}

impl Iterator for Joined {
    type Item = Result<RecordBatch, ArrowError>;

    /// An error comes once, and then the end.
    fn next(&mut self) -> Option<Self::Item> {
        let JoinedState::Open(_) = self.state else { return None };
        self.next_batch().map_err(ArrowError::from).transpose()
    }
}

impl RecordBatchReader for Joined {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// One join's output feeds the next as a stream, so a chain holds no result between its joins.
impl From<Joined> for Input {
    fn from(mut joined: Joined) -> Self {
        let hooks = joined.inputs().flat_map(Self::pass_on_hooks).collect();
        let (schema, lineage) = (joined.schema.clone(), joined.lineage.clone());
        Self::of_join(schema, Upstream::new(joined), hooks).with_lineage(lineage)
    }
}
