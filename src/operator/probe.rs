//! One pass over a table: what its lanes share.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::backlog::Backlog;
use super::table::{Contents, Facts};
use super::{Context, Control, Lane, Table};
use crate::array::batches::Size;
use crate::plan::{Plan, Recipe};
use crate::probe::{Delivery, Marks, Matching, Scratch};
use crate::spill::{Destination, Partitioned, Piece, Pile, Router};
use crate::{Error, Phase, Result, Side};

/// How many lanes will feed a probe, and by which of them a row may leave.
#[derive(Clone, Copy, Debug)]
pub enum Lanes {
    /// A probe row leaves by the lane that it came in, also after a spill. `ordered` holds for each lane.
    Separate(usize),
    /// Spilled rows leave by any lane, so each spilled partition is restored only once.
    /// The rows of an `ordered` join that must be sorted all leave by one lane, after all others.
    Pooled(usize),
}

impl Lanes {
    fn count(self) -> usize {
        let (Self::Separate(count) | Self::Pooled(count)) = self;
        count
    }

    pub(super) fn check(self) -> Result<()> {
        if self.count() == 0 { Err(Error::invalid("a probe needs at least one lane")) } else { Ok(()) }
    }
}

/// One pass over a table. Clones are handles to the same one.
#[derive(Clone)]
pub struct Probe(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub context: Arc<Context>,
    pub plan: Arc<Plan>,
    pub table: Table,
    pub near: Side,
    pub delivery: Delivery,
    pub backlog: Backlog,
    /// Whether each lane restores its own spilled rows.
    pub is_separate: bool,
    /// One separate lane does all the work as a pooled one would, so no helper may take its rows.
    pub takes_help: bool,
    pub lanes: usize,
    pub marks: Option<Arc<Marks>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: Option<Arc<View>>,
    opened: usize,
    ended: usize,
    scratches: usize,
    facts: Facts,
    spilled: SpilledRows,
}

/// The table as lanes see it, until a host reclaims it.
pub(super) struct View {
    pub matching: Arc<Matching>,
    /// Set if any probe rows must go to disk.
    pub routes: Option<(Router, Vec<Destination>)>,
}

/// Probe rows that wait for the end.
#[derive(Default)]
pub(super) struct SpilledRows {
    /// For each partition, and then for the rows of a table that was evicted after its seal.
    pub partitions: Partitioned,
    /// Right rows that may make a left row's mark unknown.
    pub witnesses: Vec<Piece>,
}

impl SpilledRows {
    pub fn pile(&self, partition: usize) -> Pile {
        self.partitions.of(partition).iter().cloned().collect()
    }
}

impl Probe {
    pub(super) fn new(table: Table, context: Arc<Context>, plan: Arc<Plan>, lanes: Lanes) -> Result<Self> {
        let far = table.0.stored.side;
        let marks = Marks::new(&context.space.budget, &table.0.contents()?.resident, &plan.direct, far)?;
        context
            .control
            .record(|stats| stats.left_rows_matched = plan.direct.policy.keep.left.tracks().then_some(0));
        // Rows that are sorted into the build side's order belong to no lane.
        let is_separate =
            matches!(lanes, Lanes::Separate(2..)) && (far == Side::Right || plan.sorted.is_none());
        let (takes_help, lanes) = (!matches!(lanes, Lanes::Separate(1)), lanes.count());
        let (delivery, backlog) = (context.delivery(lanes), Backlog::default());
        Ok(Self(Arc::new(Shared {
            context,
            plan,
            table,
            near: far.other(),
            delivery,
            backlog,
            is_separate,
            takes_help,
            lanes,
            marks,
            state: Mutex::default(),
        })))
    }

    /// The columns of the output.
    pub fn schema(&self) -> SchemaRef {
        self.0.plan.schema.clone()
    }

    /// The control of this join.
    pub fn control(&self) -> Control {
        self.0.context.control.clone()
    }

    /// The next of the declared lanes. The last one to end also returns the rows that wait for the end of the probe.
    pub fn lane(&self) -> Result<Lane> {
        let mut state = self.0.state.lock();
        if state.opened == self.0.lanes {
            return Err(Error::state(format!("all {} lanes of this probe have been opened", self.0.lanes)));
        }
        state.opened += 1;
        Ok(Lane::declared(self.0.clone()))
    }

    /// An optional lane without input, which shares the work that follows the last lane's end.
    /// It is `Blocked` until then. Once pulled, it must be pulled until it is `Finished`.
    /// Beside `Lanes::Separate(1)` it has nothing to do.
    pub fn helper(&self) -> Lane {
        Lane::helper(self.0.clone())
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.0.plan.sorted.is_some()
    }

    /// The batch size that gives one or two output batches, so that lanes share a large fan-out evenly.
    pub(crate) fn morsel(&self) -> Result<Size> {
        Ok(self.0.morsel(&*self.0.view()?, true))
    }
}

impl Shared {
    pub fn morsel(&self, view: &View, by_fan_out: bool) -> Size {
        let (size, census) = (self.context.morsel(), view.matching.table.census);
        let recipe = &view.matching.recipe;
        let expands = by_fan_out && (recipe.policy.pairs || recipe.condition.is_some());
        let mut fan_out = if expands { census.keyed_rows / census.distinct.max(1) } else { 1 };
        if fan_out > 2 {
            // Rows that find nothing give nothing. Until that is known, all are taken to find their key.
            self.context.control.record(|stats| {
                fan_out =
                    (fan_out as f64 * (stats.lookups_found + 1) as f64 / (stats.lookups + 1) as f64) as usize;
            });
        }
        if view.routes.is_some() && fan_out <= 2 {
            return self.context.space.morsel;
        }
        Size { rows: (2 * size.rows / fan_out.max(2)).max(1), ..size }
    }

    pub fn view(&self) -> Result<Arc<View>> {
        let mut state = self.state.lock();
        if let Some(view) = &state.view {
            return Ok(view.clone());
        }
        let contents = self.table.0.contents()?;
        let recipe = self.recipe(&contents).clone();
        let matching =
            Matching::new(contents.resident.clone(), recipe, self.near, self.marks.clone(), &self.delivery)?;
        let routes = contents.has_spilled().then(|| {
            let whole = || Router::new(&self.context.space, self.table.key_types().clone(), 1, 0, 0);
            let router = contents.spilled.as_ref().map_or_else(whole, |spilled| spilled.router.clone());
            let destination = |partition: usize| match &contents.spilled {
                Some(spilled) if spilled.piles[partition].is_some() => {
                    Destination::Partition(partition as u16)
                }
                _ if contents.evicted.is_some() => Destination::Partition(router.partitions() as u16),
                _ => Destination::Here,
            };
            let destinations = (0..router.partitions()).map(destination).collect();
            (router, destinations)
        });
        Ok(state.view.insert(Arc::new(View { matching, routes })).clone())
    }

    pub fn scratch(&self) -> Box<Scratch> {
        let made = &mut self.state.lock().scratches;
        Scratch::new(std::mem::replace(made, *made + 1))
    }

    pub fn forget_view(&self) {
        self.state.lock().view = None;
    }

    pub fn recipe(&self, contents: &Contents) -> &Arc<Recipe> {
        self.plan.recipe(self.near.other(), contents.has_spilled())
    }

    /// Notes a batch of the probe side, and returns how many rows came before it.
    pub fn arrive(&self, rows: usize, has_null_key: bool) -> u64 {
        let facts = &mut self.state.lock().facts;
        facts.add(rows, has_null_key);
        facts.rows - rows as u64
    }

    /// They are complete whenever a left row is settled.
    pub fn right_facts(&self) -> Facts {
        if self.near == Side::Right { self.state.lock().facts } else { self.table.0.facts }
    }

    /// Ends a declared lane. The last one opens the shared backlog, and is told so.
    pub fn end_lane(&self, rows: SpilledRows) -> Result<bool> {
        let mut state = self.state.lock();
        state.spilled.partitions.append(rows.partitions);
        state.spilled.witnesses.extend(rows.witnesses);
        state.ended += 1;
        if state.ended < self.lanes {
            return Ok(false);
        }
        let (spilled, view) = (std::mem::take(&mut state.spilled), state.view.take());
        drop((state, view));
        self.context.control.enter(Phase::Drain);
        self.open_backlog(&spilled)?;
        self.context.control.wake_all();
        Ok(true)
    }
}
