//! From lookups to joined rows: what matches, what each kind of join emits, and its columns.
//!
//! The side whose batch is being worked through is the *probe* one; the table's is the *build* one.

mod batch_builder;
mod batch_probe;
mod fields;
mod key_lookup;
mod matched;
mod pairs;
mod unmatched;

use std::sync::Arc;

pub(crate) use batch_builder::{ColumnSources, OutputConfig};
pub(crate) use batch_probe::BatchProbe;
pub(crate) use matched::MatchedBitmap;
pub(crate) use unmatched::EmitUnmatched;

use crate::hashtable::{HashTable, Lookup};
use crate::key::KeyScratch;
use crate::plan::JoinSpec;
use crate::simd::{Flags, VECTOR_SIZE};
use crate::{Result, Side};

/// One spec against one table: what all the passes of a probe share.
pub(crate) struct ProbeTable {
    pub table: Arc<HashTable>,
    pub spec: Arc<JoinSpec>,
    pub probe: Side,
    /// Present if anything depends on which of the table's rows matched.
    pub marks: Option<Arc<MatchedBitmap>>,
    output: Arc<ColumnSources>,
    tested: Option<Arc<ColumnSources>>,
}

impl ProbeTable {
    pub fn new(
        table: Arc<HashTable>,
        spec: Arc<JoinSpec>,
        probe: Side,
        marks: Option<Arc<MatchedBitmap>>,
        output_config: &OutputConfig,
    ) -> Result<Arc<Self>> {
        let build = spec.policy.pairs.then_some(&table);
        let output = ColumnSources::new(
            &spec.shape,
            probe,
            build,
            spec.policy.pads(probe.other()),
            output_config.clone(),
        )?;
        let output_config = output_config.with_rows(pairs::MAX_PAIRS);
        let tested = spec.condition.as_ref().map(|condition| {
            ColumnSources::new(&condition.columns, probe, Some(&table), false, output_config)
        });
        Ok(Arc::new(Self { tested: tested.transpose()?, table, spec, probe, marks, output }))
    }
}

/// A lane's working memory. A pass must be given the same one at each step.
pub(crate) struct ProbeScratch {
    keys: KeyScratch,
    pub lookup: Box<Lookup>,
    candidates: pairs::Candidates,
    pairs: Box<pairs::Pairs>,
    spare: Box<pairs::Pairs>,
    /// Which probe rows of the vector have matched.
    matched: Flags,
    /// Left rows that were settled as matched, until the metrics take them.
    pub left_matched: usize,
    /// No other scratch of the probe has this number.
    lane: usize,
}

impl ProbeScratch {
    pub fn new(lane: usize) -> Box<Self> {
        Box::new(Self {
            keys: KeyScratch::default(),
            lookup: Lookup::new(),
            candidates: pairs::Candidates::new(),
            pairs: pairs::Pairs::new(),
            spare: pairs::Pairs::new(),
            matched: [0; VECTOR_SIZE],
            left_matched: 0,
            lane,
        })
    }
}
