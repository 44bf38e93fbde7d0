//! From lookups to joined rows: what matches, what each kind of join emits, and its columns.
//!
//! The side whose batch is being worked through is the *near* one; the table's is the *far* one.

mod emitter;
mod fields;
mod finder;
mod marks;
mod pairs;
mod pass;
mod settle;

use std::sync::Arc;

pub(crate) use emitter::{Delivery, Sources};
pub(crate) use marks::Marks;
pub(crate) use pass::Pass;
pub(crate) use settle::Settle;

use crate::hashtable::{HashTable, Lookup};
use crate::key::KeyScratch;
use crate::plan::Recipe;
use crate::simd::{Flags, STAGE};
use crate::{Result, Side};

/// One recipe against one table: what all the passes of a probe share.
pub(crate) struct Matching {
    pub table: Arc<HashTable>,
    pub recipe: Arc<Recipe>,
    pub near: Side,
    /// Present if anything depends on which of the table's rows matched.
    pub marks: Option<Arc<Marks>>,
    output: Arc<Sources>,
    tested: Option<Arc<Sources>>,
}

impl Matching {
    pub fn new(
        table: Arc<HashTable>,
        recipe: Arc<Recipe>,
        near: Side,
        marks: Option<Arc<Marks>>,
        delivery: &Delivery,
    ) -> Result<Arc<Self>> {
        let far = recipe.policy.pairs.then_some(&table);
        let output =
            Sources::new(&recipe.shape, near, far, recipe.policy.pads(near.other()), delivery.clone())?;
        let delivery = delivery.with_rows(pairs::MOST_PAIRS);
        let tested = recipe
            .condition
            .as_ref()
            .map(|condition| Sources::new(&condition.shape, near, Some(&table), false, delivery));
        Ok(Arc::new(Self { tested: tested.transpose()?, table, recipe, near, marks, output }))
    }
}

/// A lane's working memory. A pass must be given the same one at each step.
pub(crate) struct Scratch {
    keys: KeyScratch,
    pub lookup: Box<Lookup>,
    hits: pairs::Hits,
    pairs: Box<pairs::Pairs>,
    spare: Box<pairs::Pairs>,
    /// Which near rows of the stage have matched.
    matched: Flags,
    /// Left rows that were settled as matched, until the figures take them.
    pub left_matched: usize,
    /// No other scratch of the probe has this number.
    lane: usize,
}

impl Scratch {
    pub fn new(lane: usize) -> Box<Self> {
        Box::new(Self {
            keys: KeyScratch::default(),
            lookup: Lookup::new(),
            hits: pairs::Hits::new(),
            pairs: pairs::Pairs::new(),
            spare: pairs::Pairs::new(),
            matched: [0; STAGE],
            left_matched: 0,
            lane,
        })
    }
}
