//! Reads a join's result into its output, or prints its plan.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use keyweld::Joined;

use crate::args::WriteArgs;
use crate::plan::OutputColumns;
use crate::read::Scan;
use crate::report;
use crate::resources::IoResources;
use crate::write::Target;

/// A join that is ready to run.
pub struct JoinRun<'a> {
    pub joined: Joined,
    pub scans: &'a [Scan],
    pub columns: OutputColumns,
    /// Adds the file and the line to an error.
    pub locate: &'a dyn Fn(keyweld::Error) -> anyhow::Error,
}

impl JoinRun<'_> {
    /// Does what `args` ask for. Without a `target` no row is written.
    pub fn finish(
        &mut self,
        args: &WriteArgs,
        target: Option<Target>,
        resources: &IoResources,
    ) -> Result<()> {
        if args.explain {
            return print(&self.joined.explain(), args);
        }
        if !target.as_ref().is_some_and(Target::scrolls) {
            report::start_progress(self.scans.iter().map(|scan| scan.source().rows).sum(), "rows read");
        }
        match target {
            Some(target) => self.write(target, resources)?,
            None => drop(self.count_rows()?),
        }
        report::end_progress();
        if args.analyze {
            print(&self.joined.explainer().analyze_within(&|bytes| resources.limit_for(bytes)), args)?;
        }
        Ok(())
    }

    fn write(&mut self, target: Target, resources: &IoResources) -> Result<()> {
        if self.columns.schema.fields().is_empty() {
            let count: ArrayRef = Arc::new(Int64Array::from(vec![self.count_rows()?]));
            let count = RecordBatch::try_from_iter([("rows", count)])?;
            let mut output = target.start(count.schema().fields(), resources)?;
            output.add(count)?;
            return output.finish();
        }
        let mut output = target.start(self.columns.schema.fields(), resources)?;
        while let Some(batch) = self.next_batch()? {
            output.add(self.columns.of(&batch)?)?;
        }
        output.finish()
    }

    /// The result ends only once the inputs are known to be sound.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.joined.next_batch().map_err(self.locate)?;
        if batch.is_none() {
            self.scans.iter().try_for_each(Scan::finish)?;
        }
        Ok(batch)
    }

    fn count_rows(&mut self) -> Result<i64> {
        let mut rows = 0;
        while let Some(batch) = self.next_batch()? {
            rows += batch.num_rows() as i64;
        }
        Ok(rows)
    }
}

fn print(plan: &keyweld::Plan, args: &WriteArgs) -> Result<()> {
    let text = if args.json { plan.to_json() } else { plan.to_string() };
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}
