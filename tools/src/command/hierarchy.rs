//! `keyweld hierarchy`.

use std::time::Instant;

use anyhow::Result;
use arrow_array::RecordBatchReader;

use super::run::JoinRun;
use super::summary;
use crate::args::HierarchyArgs;
use crate::format::FileLayout;
use crate::plan::{HierarchyPlan, OutputColumns};
use crate::report;
use crate::resources::IoResources;
use crate::write::Target;

pub fn hierarchy(args: &HierarchyArgs) -> Result<()> {
    let (start, mut options) = (Instant::now(), args.resources.options());
    let resources = IoResources::take_from(&mut options)?;
    let hierarchy = args.hierarchy()?;
    let files = hierarchy.tables.iter().filter_map(|table| table.file.as_deref());
    let target = args.writing.target(FileLayout::JsonLines)?.map(|target| target.guard(files));
    let query = args.query(target.as_ref().is_some_and(Target::is_flat));
    let mut plan = HierarchyPlan::open(hierarchy, query, &args.reading.options(), &resources)?;
    plan.prepare(&args.reading.types(), target.as_ref().is_some_and(Target::is_typed))?;

    let scans = Vec::from_iter(plan.tables.iter().map(|table| table.scan(&resources)));
    let joined = plan.hierarchy.join(&plan.query, &options, |definition| {
        let at = plan.position(&definition.alias()).expect("every table of the query is open");
        Ok(scans[at].input(|_| {}))
    })?;
    let columns = OutputColumns::all(joined.schema());
    let mut run = JoinRun { joined, scans: &scans, columns, locate: &|error| plan.locate(error) };
    run.finish(&args.writing, target, &resources)?;
    if !args.writing.explain && report::on_terminal() {
        report::say(&summary::rows_and_time(run.joined.stats().output_rows, start.elapsed()));
    }
    Ok(())
}
