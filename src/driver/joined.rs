//! The lazy result of a join, and the states that reading it goes through.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::building::make_table;
use super::crew::Crew;
use super::feed::{Feed, choose_build_side, known_build_side};
use super::probing::Reader;
use super::{Input, Lineage};
use crate::error::contain;
use crate::operator::{Build, Context, Lanes, Table};
use crate::plan::{Plan, Resources};
use crate::side::Both;
use crate::{Control, Options, Phase, Result, Side, Stats};

/// Checks the options and returns the lazy result. No row is read until it is.
pub fn join(left: impl Into<Input>, right: impl Into<Input>, options: &Options) -> Result<Joined> {
    let (left, right) = (left.into(), right.into());
    contain(|| {
        let plan = Arc::new(Plan::bind(Both { left: left.schema(), right: right.schema() }, options, None)?);
        let context = Context::new(Resources::new(options)?, None)?;
        Ok(Joined::new(context, plan, options.clone(), Both { left, right }, None))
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
    /// `None` once the stream has ended.
    run: Option<Box<Run>>,
    failed: bool,
    last_return: Option<Instant>,
}

struct Run {
    context: Arc<Context>,
    plan: Arc<Plan>,
    options: Options,
    /// A table that is built already, which stands for the right input.
    reused: Option<Table>,
    /// The workers, and from the end of the build the probe side with its reader.
    crew: Option<Crew>,
    probing: Option<(Side, Reader)>,
    feeds: Both<Feed>,
}

impl Joined {
    pub(super) fn new(
        context: Arc<Context>,
        plan: Arc<Plan>,
        options: Options,
        inputs: Both<Input>,
        reused: Option<Table>,
    ) -> Self {
        let side = known_build_side(&options, Both::from_fn(|side| inputs[side].rows()));
        context.control.record(|stats| stats.build_side = side.unwrap_or_default());
        let lineage =
            Lineage::of_join(&options, context.control.clone(), Both::from_fn(|side| inputs[side].lineage()));
        let Both { left, right } = inputs;
        let feeds = Both {
            left: Feed::new(left, plan.stored.left.clone()),
            right: Feed::new(right, plan.stored.right.clone()),
        };
        let (schema, control) = (plan.schema.clone(), context.control.clone());
        let run = Run { context, plan, options, reused, crew: None, probing: None, feeds };
        Self {
            schema,
            control,
            lineage,
            reshape: None,
            run: Some(Box::new(run)),
            failed: false,
            last_return: None,
        }
    }

    /// The figures so far. They are complete once the stream has ended.
    pub fn stats(&self) -> Stats {
        self.lineage.stats()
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

    /// A handle with which any thread can cancel the join, make it spill, or read its figures.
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
        let Some(run) = &mut self.run else {
            return if self.failed { self.control.check().map(|()| None) } else { Ok(None) };
        };
        if let Some(since) = self.last_return {
            self.control.record(|stats| stats.output_wait_seconds += since.elapsed().as_secs_f64());
        }
        let next = self.control.run(|| match (run.next(deadline)?, &self.reshape) {
            (Some(batch), Some(reshape)) => reshape(&batch).map(Some),
            (next, _) => Ok(next),
        });
        self.last_return = Some(Instant::now());
        if !matches!(next, Ok(Some(_))) {
            (self.failed, self.run) = (next.is_err(), None);
        }
        next
    }
}

impl Run {
    fn next(&mut self, deadline: Option<Instant>) -> Result<Option<RecordBatch>> {
        let Self { context, plan, options, feeds, .. } = self;
        let known_rows =
            || Side::BOTH.into_iter().filter_map(|side| feeds[side].size()).fold(0, u64::saturating_add);
        let crew = self.crew.get_or_insert_with(|| Crew::new(context, known_rows()));
        if self.probing.is_none() {
            let (table, far) = match self.reused.take() {
                Some(table) => (table, Side::Right),
                None => {
                    context.control.enter(Phase::Build);
                    let far = choose_build_side(context, options, feeds)?;
                    let (built, other) = feeds.split(far);
                    let build = Build::planned(context.clone(), plan.clone(), far)?;
                    (make_table(build, built, crew, &mut || other.input.run_hooks())?, far)
                }
            };
            let probe = table.start(context.clone(), plan.clone(), Lanes::Pooled(context.threads))?;
            self.probing = Some((far.other(), Reader::start(probe, context.clone(), crew)?));
        }
        let (near, reader) = self.probing.as_mut().expect("it was just set");
        let (probed, other) = feeds.split(*near);
        reader.next(probed, crew, deadline, &mut || other.input.run_hooks())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // Cancelling cuts the workers' steps short, and keeps dropped lanes from starting more work.
        if self.context.control.phase() != Phase::Done {
            self.context.control.cancel_alone();
        }
        (self.crew, self.probing) = (None, None);
        for side in Side::BOTH {
            self.feeds[side].input.close();
        }
    }
}

impl Iterator for Joined {
    type Item = Result<RecordBatch, ArrowError>;

    /// An error comes once, and then the end.
    fn next(&mut self) -> Option<Self::Item> {
        self.run.as_ref()?;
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
    fn from(joined: Joined) -> Self {
        let feeds = joined.run.iter().flat_map(|run| [&run.feeds.left, &run.feeds.right]);
        let hooks = feeds.flat_map(|feed| feed.input.hooks()).collect();
        let lineage = joined.lineage.clone();
        Self::new(joined).with_hooks(hooks).with_lineage(lineage)
    }
}
