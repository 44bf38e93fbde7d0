//! The join that is tuned. Its inputs are in memory, so that no run waits for a file.

use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use keyweld::{Input, Options, Side, Stats};
use serde_json::{Value, json};

use super::generate;
use super::knobs::Change;
use crate::args::{TuneArgs, usage};
use crate::plan::{FileJoin, InputTable};
use crate::report;
use crate::resources::{IoResources, byte_size, fill_from_settings};
use crate::task::TaskPool;

#[derive(Clone)]
pub struct MemoryTable {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl MemoryTable {
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn input(&self) -> Input {
        Input::from_batches(self.schema.clone(), self.batches.clone())
    }
}

#[derive(Clone)]
pub struct Workload {
    /// Left and right.
    pub sides: [MemoryTable; 2],
    /// Whether rows of the inputs were left out.
    pub is_sample: bool,
    /// What every run starts from.
    pub options: Options,
    pub description: Value,
    pub pool: TaskPool,
    pub plan: Option<Rc<FileJoin>>,
}

impl Workload {
    pub fn new(args: &TuneArgs) -> Result<Self> {
        let mut fixed = args.resources.options();
        fill_from_settings(&mut fixed)?;
        // The join gets all of a fixed number of threads, so reading and hashing stay on the calling one.
        let resources =
            IoResources::take_from(&mut Options { threads: fixed.threads.map(|_| 1), ..Options::default() })?;
        let pool = resources.pool.clone();
        let mut workload = if let (Some(left), Some(right)) = (&args.left, &args.right) {
            let paths = [left.as_path(), right.as_path()];
            let plan =
                args.pair.plan(paths, args.pair.options(paths, &args.resources)?, false, &resources)?;
            let [left, right] = &plan.tables;
            let (left_rows, is_left_cut) = load(left, args.sample_size, &resources)?;
            let (right_rows, is_right_cut) = load(right, args.sample_size, &resources)?;
            let (sides, is_sample) = ([left_rows, right_rows], is_left_cut || is_right_cut);
            let description = json!({ "left": left.source.name, "right": right.source.name });
            Self {
                sides,
                is_sample,
                options: plan.options.clone(),
                description,
                pool,
                plan: Some(Rc::new(plan)),
            }
        } else if args.pair.matching.has_keys() {
            return Err(usage("a generated workload has its own keys; to tune a join of files, name both"));
        } else {
            let (sides, on) = generate::sides(&args.shape)?;
            let options = Options { on, ..args.pair.matching.options(args.resources.options()) };
            Self {
                sides,
                is_sample: false,
                options,
                description: serde_json::to_value(&args.shape)?,
                pool,
                plan: None,
            }
        };
        (workload.options.ordered, workload.options.reorder) = (args.ordered, args.ordered);
        fill_from_settings(&mut workload.options)?;
        Ok(workload)
    }

    pub fn side(&self, side: Side) -> &MemoryTable {
        &self.sides[usize::from(side == Side::Right)]
    }

    /// Adds the file and the line to an error about one value.
    pub fn locate(&self, error: keyweld::Error) -> anyhow::Error {
        match &self.plan {
            Some(plan) => plan.locate(error),
            None => error.into(),
        }
    }

    /// Runs the join once, gives `take` every batch, and returns the seconds and the statistics.
    pub fn run(
        &self,
        changes: &[Change],
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<(f64, Stats)> {
        let mut options = self.options.clone();
        changes.iter().try_for_each(|change| options.set(change.knob, change.value.clone()))?;
        let [left, right] = self.sides.each_ref().map(MemoryTable::input);
        let start = Instant::now();
        let mut joined = keyweld::join(left, right, &options)?;
        while let Some(batch) = joined.next_batch().map_err(|error| self.locate(error))? {
            take(batch)?;
        }
        let stats = joined.stats();
        drop(joined);
        report::advance(1);
        Ok((start.elapsed().as_secs_f64(), stats))
    }
}

/// About the first `max_bytes` of a file, and whether it has more.
fn load(table: &InputTable, max_bytes: u64, resources: &IoResources) -> Result<(MemoryTable, bool)> {
    let (scan, mut bytes) = (table.scan(resources), 0);
    let mut loaded = MemoryTable { schema: table.schema(), batches: Vec::new() };
    while let Some(batch) = scan.next_batch()? {
        if bytes > max_bytes {
            let (rows, name) = (report::count(loaded.rows() as u64), &table.source.name);
            report::note(&format!("only the first {rows} rows of {name} are read; see --sample-size"));
            return Ok((loaded, true));
        }
        bytes += byte_size(&batch) as u64;
        loaded.batches.push(batch);
    }
    scan.finish()?;
    Ok((loaded, false))
}
