//! The probe side of a join that the host drives from its own threads.

use std::mem::MaybeUninit;

use arrow_array::RecordBatch;
use parking_lot::{Mutex, MutexGuard};

use super::boundary::{free, non_null, produce, produce_in, schema, take};
use super::build::{InputFormat, kw_step, row_number};
use super::callbacks::kw_waker;
use super::ffi::{ArrowArray, ArrowSchema, export_batch, export_schema};
use super::options::kw_options;
use super::status::{call, kw_status};
use super::table::kw_table;
use crate::operator::{Lane, Lanes, Probe, Step};
use crate::{Control, Error, Result};

/// One pass over a table. It starts no thread. Any threads may use it at once.
pub struct kw_probe {
    pub(super) probe: Probe,
    format: InputFormat,
}

/// One input and output of a probe. It may change threads, but is used by one at a time;
/// a call that overlaps another gets `KW_STATE`.
pub struct kw_lane {
    lane: Mutex<Lane>,
    control: Control,
    format: InputFormat,
}

impl kw_probe {
    fn wrap(&self, lane: Lane) -> Box<kw_lane> {
        Box::new(kw_lane {
            lane: Mutex::new(lane),
            control: self.probe.control(),
            format: self.format.clone(),
        })
    }
}

impl kw_lane {
    fn lock(&self) -> Result<MutexGuard<'_, Lane>> {
        self.lane.try_lock().ok_or_else(|| Error::state("another call is using this lane"))
    }

    fn push(&self, batch: RecordBatch, first_row: i64) -> Result<()> {
        match row_number(first_row)? {
            Some(first_row) => self.lock()?.push_at(batch, first_row),
            None => self.lock()?.push(batch),
        }
    }
}

fn step(lane: Option<&kw_lane>, body: impl FnOnce(&kw_lane) -> Result<()>) -> kw_status {
    call(lane.map(|lane| &lane.control), || body(non_null(lane, "lane")?), drop)
}

fn declared(lanes: usize, pooled: bool) -> Lanes {
    if pooled { Lanes::Pooled(lanes) } else { Lanes::Separate(lanes) }
}

/// Starts the one join that `kw_build_new` planned, to be fed by exactly `lanes` lanes.
///
/// A probe row leaves by the lane that it came in, also after a spill, and "ordered" holds for each
/// lane. With `pooled`, spilled rows leave by any lane, so that each spilled partition is read back only once.
#[unsafe(no_mangle)]
pub extern "C" fn kw_probe_new(
    table: Option<&kw_table>,
    lanes: usize,
    pooled: bool,
    out: Option<&mut MaybeUninit<Box<kw_probe>>>,
) -> kw_status {
    let join = table.filter(|table| table.probe_format.is_some()).map(|table| table.table.control());
    produce_in(join.as_ref(), out, || {
        let kw_table { table, probe_format } = non_null(table, "table")?;
        let format =
            probe_format.clone().ok_or_else(|| Error::state("a reusable table needs kw_probe_new_with"))?;
        Ok(Box::new(kw_probe { probe: table.probe(declared(lanes, pooled))?, format }))
    })
}

/// As `kw_probe_new`, for a whole join of `left` with a reusable table. Keys default to the table's names.
#[unsafe(no_mangle)]
pub extern "C" fn kw_probe_new_with(
    table: Option<&kw_table>,
    left: Option<&ArrowSchema>,
    options: Option<&kw_options>,
    lanes: usize,
    pooled: bool,
    out: Option<&mut MaybeUninit<Box<kw_probe>>>,
) -> kw_status {
    produce(out, || {
        let options = kw_options::or_default(options);
        let format = InputFormat { schema: schema(left, "left")?, checks: options.checks };
        let probe = non_null(table, "table")?.table.probe_with(
            &format.schema,
            &options.engine,
            declared(lanes, pooled),
        )?;
        Ok(Box::new(kw_probe { probe, format }))
    })
}

/// The output columns. Release the schema.
#[unsafe(no_mangle)]
pub extern "C" fn kw_probe_schema(
    probe: Option<&kw_probe>,
    out: Option<&mut MaybeUninit<ArrowSchema>>,
) -> kw_status {
    produce(out, || export_schema(&non_null(probe, "probe")?.probe.schema()))
}

/// Frees the handle. Its lanes go on. If fewer were made than it declared, those that wait for the end of
/// the probe get `KW_STATE`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_probe_free(probe: Option<Box<kw_probe>>) {
    free(probe);
}

/// The next of the declared lanes. They may run at once or one after another, and never say `KW_BLOCKED`.
/// The last one to end also gives the rows that wait for the end of the probe, such as unmatched build rows.
#[unsafe(no_mangle)]
pub extern "C" fn kw_lane_new(
    probe: Option<&kw_probe>,
    out: Option<&mut MaybeUninit<Box<kw_lane>>>,
) -> kw_status {
    let join = probe.map(|probe| probe.probe.control());
    produce_in(join.as_ref(), out, || {
        non_null(probe, "probe").and_then(|probe| Ok(probe.wrap(probe.probe.lane()?)))
    })
}

/// An optional lane without input, which shares the work that follows the last lane's end.
/// It says `KW_BLOCKED` until then. Once made, pull it until it says `KW_FINISHED`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_lane_new_helper(
    probe: Option<&kw_probe>,
    out: Option<&mut MaybeUninit<Box<kw_lane>>>,
) -> kw_status {
    let join = probe.map(|probe| probe.probe.control());
    produce_in(join.as_ref(), out, || non_null(probe, "probe").map(|probe| probe.wrap(probe.probe.helper())))
}

/// Takes `batch`, when the lane is new or has said `KW_NEEDS_INPUT`. Output may point into it, so it is
/// released once the lane and that output are done with it. `first_row` is as for `kw_build_push`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_lane_push(
    lane: Option<&kw_lane>,
    batch: *mut ArrowArray,
    first_row: i64,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let batch = unsafe { take(batch) };
    step(lane, |lane| lane.push(lane.format.take(batch)?, first_row))
}

/// As `kw_lane_push`, but copies the rows. The host keeps `batch`, and may reuse its buffers at once.
#[unsafe(no_mangle)]
pub extern "C" fn kw_lane_push_borrowed(
    lane: Option<&kw_lane>,
    batch: Option<&ArrowArray>,
    first_row: i64,
) -> kw_status {
    step(lane, |lane| lane.push(lane.format.copy(batch)?, first_row))
}

/// Says that no more input will come. Pull until `KW_FINISHED`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_lane_finish(lane: Option<&kw_lane>) -> kw_status {
    step(lane, |lane| lane.lock().map(|mut lane| lane.finish()))
}

/// Does a bounded amount of work, and writes what to do next to `out`. Only with `KW_HAS_OUTPUT` it
/// writes `batch`, which the host must release, and which outlives the join. `waker` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kw_lane_pull(
    lane: Option<&kw_lane>,
    waker: Option<&kw_waker>,
    batch: Option<&mut MaybeUninit<ArrowArray>>,
    out: Option<&mut MaybeUninit<kw_step>>,
) -> kw_status {
    let pull = || {
        let outputs = (non_null(out, "out")?, non_null(batch, "batch")?);
        let step = non_null(lane, "lane")?.lock()?.pull(kw_waker::or_none(waker))?;
        let code = kw_step::from(&step);
        Ok((outputs, code, if let Step::Output(rows) = step { Some(export_batch(rows)) } else { None }))
    };
    call(lane.map(|lane| &lane.control), pull, |((out, batch), code, rows)| {
        out.write(code);
        if let Some(rows) = rows {
            batch.write(rows);
        }
    })
}

/// Frees a lane, at any stage. Rows that it had not given out are lost. If that would make other lanes' rows
/// wrong, as unread input does in a join that returns unmatched build rows, their calls get `KW_STATE`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_lane_free(lane: Option<Box<kw_lane>>) {
    free(lane);
}
