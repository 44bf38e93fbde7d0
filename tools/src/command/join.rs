//! `keyweld join`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchReader};
use keyweld::{JoinKind, Joined, Options};

use super::summary::{self, KeySample};
use crate::args::JoinArgs;
use crate::format::Layout;
use crate::plan::JoinPlan;
use crate::report;
use crate::resources::Resources;
use crate::write::Target;

pub fn join(args: &JoinArgs) -> Result<()> {
    let (start, paths) = (Instant::now(), [args.left.as_path(), args.right.as_path()]);
    let mut options = args.pair.options(paths, &args.resources)?;
    // The rows of a plain inner join already tell whether anything matched.
    let count_matches = report::on_terminal() || options.how != JoinKind::Inner || options.filter.is_some();
    options = Options { ordered: !args.unordered, reorder: !args.unordered, count_matches, ..options };
    let resources = Resources::take_from(&mut options)?;
    let target = args.writing.target(Layout::Csv)?;
    let plan = args.pair.plan(paths, options, target.as_ref().is_some_and(Target::is_typed), &resources)?;

    let samples = [0, 1].map(|side| KeySample::new(plan.keys.iter().map(|key| key[side]).collect()));
    let [left, right] = [0, 1].map(|side| {
        let sample = samples[side].clone();
        let watcher = move |batch: &RecordBatch| {
            report::advance(batch.num_rows() as u64);
            sample.offer(batch);
        };
        plan.tables[side].batches(&resources).watched_by(watcher).into_input()
    });
    let mut joined = keyweld::join(left, right, &plan.options)?;
    if !target.as_ref().is_some_and(Target::scrolls) {
        report::start_progress(plan.tables.iter().map(|table| table.source.rows).sum(), "rows read");
    }
    match target {
        Some(target) => write(&mut joined, &plan, target, &resources)?,
        None => drop(count_rows(&mut joined, &plan)?),
    }
    report::end_progress();
    summary::print(&joined.stats(), &plan, &samples, start.elapsed());
    Ok(())
}

fn write(joined: &mut Joined, plan: &JoinPlan, target: Target, resources: &Resources) -> Result<()> {
    let columns = plan.output(&joined.schema())?;
    if columns.schema.fields().is_empty() {
        let count: ArrayRef = Arc::new(Int64Array::from(vec![count_rows(joined, plan)?]));
        let count = RecordBatch::try_from_iter([("rows", count)])?;
        let mut output = target.start(count.schema().fields(), resources)?;
        output.add(count)?;
        return output.finish();
    }
    let mut output = target.start(columns.schema.fields(), resources)?;
    while let Some(batch) = joined.next_batch().map_err(|error| plan.locate(error))? {
        output.add(columns.of(&batch)?)?;
    }
    output.finish()
}

fn count_rows(joined: &mut Joined, plan: &JoinPlan) -> Result<i64> {
    let mut rows = 0;
    while let Some(batch) = joined.next_batch().map_err(|error| plan.locate(error))? {
        rows += batch.num_rows() as i64;
    }
    Ok(rows)
}
