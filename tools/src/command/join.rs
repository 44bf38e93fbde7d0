//! `keyweld join`.

use std::time::Instant;

use anyhow::Result;
use arrow_array::RecordBatchReader;
use keyweld::{JoinKind, Options};

use super::run::JoinRun;
use super::summary::{self, KeySample};
use crate::args::JoinArgs;
use crate::format::FileLayout;
use crate::report;
use crate::resources::IoResources;
use crate::write::Target;

pub fn join(args: &JoinArgs) -> Result<()> {
    let (start, paths) = (Instant::now(), [args.left.as_path(), args.right.as_path()]);
    let mut options = args.pair.options(paths, &args.resources)?;
    // The rows of a plain inner join already tell whether anything matched.
    let count_matches = report::on_terminal() || options.how != JoinKind::Inner || options.filter.is_some();
    options = Options { ordered: !args.unordered, reorder: !args.unordered, count_matches, ..options };
    let resources = IoResources::take_from(&mut options)?;
    let target = args.writing.target(FileLayout::Csv)?.map(|target| target.guard(paths));
    let plan = args.pair.plan(paths, options, target.as_ref().is_some_and(Target::is_typed), &resources)?;

    let samples = [0, 1].map(|side| KeySample::new(plan.keys.iter().map(|key| key[side]).collect()));
    let scans = plan.tables.each_ref().map(|table| table.scan(&resources));
    let [left, right] = [0, 1].map(|side| {
        let sample = samples[side].clone();
        scans[side].input(move |batch| sample.offer(batch))
    });
    let joined = keyweld::join(left, right, &plan.options)?;
    let columns = plan.output(&joined.schema())?;
    let mut run = JoinRun { joined, scans: &scans, columns, locate: &|error| plan.locate(error) };
    run.finish(&args.writing, target, &resources)?;
    if !args.writing.explain {
        summary::print(&run.joined.stats(), &plan, &samples, start.elapsed());
    }
    Ok(())
}
