//! The join that is tuned. Its inputs are in memory, so that no run waits for a file.

use std::time::Instant;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use keyweld::{Input, Options, Stats};
use serde_json::{Value, json};

use super::generate;
use super::knobs::Change;
use crate::args::{TuneArgs, usage};
use crate::plan::{JoinPlan, Table};
use crate::pool::Pool;
use crate::report;
use crate::resources::{Resources, fill_from_settings, weight};

pub struct Rows {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

pub struct Workload {
    sides: [Rows; 2],
    /// What every run starts from.
    pub options: Options,
    pub description: Value,
    pub pool: Pool,
    plan: Option<JoinPlan>,
}

impl Workload {
    pub fn new(args: &TuneArgs) -> Result<Self> {
        let resources = Resources::take_from(&mut Options::default())?;
        let pool = resources.pool.clone();
        let mut workload = if let (Some(left), Some(right)) = (&args.left, &args.right) {
            let paths = [left.as_path(), right.as_path()];
            let plan =
                args.pair.plan(paths, args.pair.options(paths, &args.resources)?, false, &resources)?;
            let [left, right] = &plan.tables;
            let sides =
                [load(left, args.sample_size, &resources)?, load(right, args.sample_size, &resources)?];
            let description = json!({ "left": left.source.name, "right": right.source.name });
            Self { sides, options: plan.options.clone(), description, pool, plan: Some(plan) }
        } else if args.pair.matching.has_keys() {
            return Err(usage("a generated workload has its own keys; to tune a join of files, name both"));
        } else {
            let (sides, on) = generate::sides(&args.shape)?;
            let options = Options { on, ..args.pair.matching.options(args.resources.options()) };
            Self { sides, options, description: serde_json::to_value(&args.shape)?, pool, plan: None }
        };
        (workload.options.ordered, workload.options.reorder) = (args.ordered, args.ordered);
        fill_from_settings(&mut workload.options)?;
        Ok(workload)
    }

    /// Runs the join once, gives `take` every batch, and returns the seconds and the figures.
    pub fn run(
        &self,
        changes: &[Change],
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<(f64, Stats)> {
        let mut options = self.options.clone();
        changes.iter().try_for_each(|change| options.set(change.knob, change.value.clone()))?;
        let [left, right] =
            self.sides.each_ref().map(|side| Input::from_batches(side.schema.clone(), side.batches.clone()));
        let locate = |error: keyweld::Error| match &self.plan {
            Some(plan) => plan.locate(error),
            None => error.into(),
        };
        let start = Instant::now();
        let mut joined = keyweld::join(left, right, &options)?;
        while let Some(batch) = joined.next_batch().map_err(locate)? {
            take(batch)?;
        }
        let stats = joined.stats();
        drop(joined);
        report::advance(1);
        Ok((start.elapsed().as_secs_f64(), stats))
    }
}

fn load(table: &Table, most_bytes: u64, resources: &Resources) -> Result<Rows> {
    let (mut file, mut batches, mut bytes) = (table.batches(resources), Vec::<RecordBatch>::new(), 0);
    while let Some(batch) = file.next_batch()? {
        if bytes > most_bytes {
            let rows = report::count(batches.iter().map(|batch| batch.num_rows() as u64).sum());
            report::note(&format!(
                "only the first {rows} rows of {} are joined; see --sample-size",
                table.source.name
            ));
            break;
        }
        bytes += weight(&batch) as u64;
        batches.push(batch);
    }
    Ok(Rows { schema: table.schema(), batches })
}
