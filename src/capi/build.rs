//! The build side of a join that the host drives from its own threads.

use std::mem::MaybeUninit;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::boundary::{free, non_null, produce, produce_in, schema, take};
use super::callbacks::kw_waker;
use super::ffi::{ArrowArray, ArrowSchema, Checks, copy_batch, export_schema, import_batch};
use super::options::kw_options;
use super::status::{call, kw_status};
use super::table::kw_table;
use crate::operator::{Build, Step};
use crate::side::Both;
use crate::{Control, Error, Result};

/// As `first_row`, numbers a batch's rows in their order of arrival.
pub const KW_NEXT_ROW: i64 = -1;

/// The answer to one call that did a bounded amount of work.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum kw_step {
    /// Push a batch into this lane, or finish it.
    KW_NEEDS_INPUT = 0,
    /// The next rows of the result were written.
    KW_HAS_OUTPUT = 1,
    /// Work was done and more remains: call again.
    KW_WORKING = 2,
    /// Nothing can be done until other threads get further. The waker is woken then.
    KW_BLOCKED = 3,
    /// Nothing more will come from this call.
    KW_FINISHED = 4,
}

impl From<&Step> for kw_step {
    fn from(step: &Step) -> Self {
        match step {
            Step::NeedsInput => Self::KW_NEEDS_INPUT,
            Step::Output(_) => Self::KW_HAS_OUTPUT,
            Step::Working => Self::KW_WORKING,
            Step::Blocked => Self::KW_BLOCKED,
            Step::Finished => Self::KW_FINISHED,
        }
    }
}

/// The schema of one side's pushed arrays, and how far they are checked against it.
#[derive(Clone)]
pub(super) struct InputFormat {
    pub(super) schema: SchemaRef,
    pub(super) checks: Checks,
}

impl InputFormat {
    pub(super) fn take(&self, batch: Option<ArrowArray>) -> Result<RecordBatch> {
        import_batch(non_null(batch, "batch")?, &self.schema, self.checks)
    }

    pub(super) fn copy(&self, batch: Option<&ArrowArray>) -> Result<RecordBatch> {
        copy_batch(non_null(batch, "batch")?, &self.schema, self.checks)
    }
}

/// The host's own number for a batch's first row, if it gave one.
pub(super) fn row_number(first_row: i64) -> Result<Option<u64>> {
    let number = (first_row != KW_NEXT_ROW).then(|| u64::try_from(first_row)).transpose();
    number.map_err(|_| Error::invalid(format!("`first_row` is {first_row}; give KW_NEXT_ROW, or 0 or more")))
}

/// A table that is being built. It starts no thread. Any threads may use it at once.
pub struct kw_build {
    build: Build,
    pub(super) control: Control,
    format: InputFormat,
    probe_format: Option<InputFormat>,
}

impl kw_build {
    fn push(&self, batch: RecordBatch, first_row: i64) -> Result<()> {
        match row_number(first_row)? {
            Some(first_row) => self.build.push_at(batch, first_row),
            None => self.build.push(batch),
        }
    }
}

fn step(build: Option<&kw_build>, body: impl FnOnce(&kw_build) -> Result<()>) -> kw_status {
    call(build.map(|build| &build.control), || body(non_null(build, "build")?), drop)
}

/// Plans one join, and starts its build. The option "build" names the side to push here; the default
/// is "right". Only what that join needs is stored.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_new(
    left: Option<&ArrowSchema>,
    right: Option<&ArrowSchema>,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Box<kw_build>>>,
) -> kw_status {
    produce(out, || {
        let options = kw_options::or_default(options);
        let schemas = Both { left: schema(left, "left")?, right: schema(right, "right")? };
        let build = Build::new(&schemas.left, &schemas.right, &options.engine)?;
        let [format, probe] = [build.side(), build.side().other()]
            .map(|side| InputFormat { schema: schemas[side].clone(), checks: options.checks });
        Ok(Box::new(kw_build { control: build.control(), build, format, probe_format: Some(probe) }))
    })
}

/// Starts the build of a right side that any number of joins will probe.
/// It uses the options' keys, "nulls_equal" and resources.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_new_reusable(
    right: Option<&ArrowSchema>,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Box<kw_build>>>,
) -> kw_status {
    produce(out, || {
        let options = kw_options::or_default(options);
        let format = InputFormat { schema: schema(right, "right")?, checks: options.checks };
        let build = Build::reusable(&format.schema, &options.engine)?;
        Ok(Box::new(kw_build { control: build.control(), build, format, probe_format: None }))
    })
}

/// The output columns of the join that `kw_build_new` planned. Release the schema.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_output_schema(
    build: Option<&kw_build>,
    out: Option<&mut MaybeUninit<ArrowSchema>>,
) -> kw_status {
    produce(out, || match non_null(build, "build")?.build.output_schema() {
        Some(schema) => export_schema(&schema),
        None => Err(Error::state("a reusable table has no output of its own; ask kw_probe_schema")),
    })
}

/// Takes `batch` and adds its rows. It is released later, inside any call on this join, on that call's thread.
/// `first_row` is `KW_NEXT_ROW`, or the host's number for its first row, for "ordered" and "row_numbers".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_build_push(
    build: Option<&kw_build>,
    batch: *mut ArrowArray,
    first_row: i64,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let batch = unsafe { take(batch) };
    step(build, |build| build.push(build.format.take(batch)?, first_row))
}

/// As `kw_build_push`, but copies the rows. The host keeps `batch`, and may reuse its buffers at once.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_push_borrowed(
    build: Option<&kw_build>,
    batch: Option<&ArrowArray>,
    first_row: i64,
) -> kw_status {
    step(build, |build| build.push(build.format.copy(batch)?, first_row))
}

/// Says that every push has returned.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_seal(build: Option<&kw_build>) -> kw_status {
    step(build, |build| build.build.seal())
}

/// Runs one pending task, and writes `KW_WORKING`, `KW_BLOCKED` (also before the seal) or `KW_FINISHED`.
/// With a NULL `waker` nothing is woken.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_work(
    build: Option<&kw_build>,
    waker: Option<&kw_waker>,
    out: Option<&mut MaybeUninit<kw_step>>,
) -> kw_status {
    produce_in(build.map(|build| &build.control), out, || {
        Ok(kw_step::from(&non_null(build, "build")?.build.work(kw_waker::or_none(waker))?))
    })
}

/// The table, once `kw_build_work` has said `KW_FINISHED`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_table(
    build: Option<&kw_build>,
    out: Option<&mut MaybeUninit<Box<kw_table>>>,
) -> kw_status {
    produce(out, || {
        let kw_build { build, probe_format, .. } = non_null(build, "build")?;
        Ok(Box::new(kw_table { table: build.table()?, probe_format: probe_format.clone() }))
    })
}

/// Frees a build, at any stage. A table that it gave out stays valid.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_free(build: Option<Box<kw_build>>) {
    free(build);
}
