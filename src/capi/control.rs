//! Cancelling, reclaiming and metrics.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use serde_json::Value;

use super::boundary::{free, non_null, produce, produce_text, text};
use super::build::kw_build;
use super::probe::kw_probe;
use super::status::{kw_status, status};
use super::table::kw_table;
use crate::error::contain;
use crate::{Control, Error, ErrorKind, Result, Stats, names};
#[cfg(feature = "driver")]
use crate::{Explainer, Joined};

/// Cancels, reclaims and reports. Any threads may use it at once, also after its join has ended.
/// It keeps no table or thread alive.
pub struct kw_control {
    control: Control,
    /// Only for a join of streams.
    #[cfg(feature = "driver")]
    explainer: Option<Explainer>,
}

impl kw_control {
    #[cfg(feature = "driver")]
    pub(super) fn of_streams(joined: &Joined) -> Box<Self> {
        Box::new(Self { control: joined.control(), explainer: Some(joined.explainer()) })
    }

    fn of_operator(control: Control) -> Box<Self> {
        Box::new(Self {
            control,
            #[cfg(feature = "driver")]
            explainer: None,
        })
    }

    fn stats(&self) -> Stats {
        #[cfg(feature = "driver")]
        if let Some(explainer) = &self.explainer {
            return explainer.stats();
        }
        self.control.stats()
    }
}

fn stats(control: Option<&kw_control>) -> Result<Value> {
    let stats = non_null(control, "control")?.stats();
    serde_json::to_value(stats).map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))
}

/// The control of a build, and of the one join that `kw_build_new` planned.
#[unsafe(no_mangle)]
pub extern "C" fn kw_build_control(
    build: Option<&kw_build>,
    out: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    produce(out, || Ok(kw_control::of_operator(non_null(build, "build")?.control.clone())))
}

/// The control of the build that made `table`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_table_control(
    table: Option<&kw_table>,
    out: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    produce(out, || Ok(kw_control::of_operator(non_null(table, "table")?.table.control())))
}

/// The control of one probe.
#[unsafe(no_mangle)]
pub extern "C" fn kw_probe_control(
    probe: Option<&kw_probe>,
    out: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    produce(out, || Ok(kw_control::of_operator(non_null(probe, "probe")?.probe.control())))
}

/// Ends the join and wakes its blocked tasks. Its calls then give `KW_CANCELLED`, and its stream `ECANCELED`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_control_cancel(control: Option<&kw_control>) -> kw_status {
    // Not through `call`: a host must be able to cancel when no memory is left.
    status(contain(|| non_null(control, "control").map(|control| control.control.cancel())))
}

/// Frees about `bytes`, in any phase and on the calling thread: first buffers, then partitions of the table,
/// which go to disk. Writes how many were freed so far; what a lane is working on goes when its step ends.
/// Do not call it from one of the join's own callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn kw_control_reclaim(
    control: Option<&kw_control>,
    bytes: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> kw_status {
    produce(out, || non_null(control, "control")?.control.reclaim(bytes))
}

/// The phase, every metric so far and the settings really used, as a JSON object. Free it with `kw_text_free`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_control_stats(
    control: Option<&kw_control>,
    out: Option<&mut MaybeUninit<*mut c_char>>,
) -> kw_status {
    produce_text(out, || Ok(stats(control)?.to_string()))
}

/// One whole number of `kw_control_stats`, such as "left_rows", "output_rows" or "spilled_bytes".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_control_count(
    control: Option<&kw_control>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<u64>>,
) -> kw_status {
    produce(out, || {
        // SAFETY: the header's rules for text.
        let (stats, name) = (stats(control)?, unsafe { text(name, "name") }?);
        let Some(metric) = stats.get(name) else {
            let known = stats.as_object().into_iter().flat_map(|all| all.keys().map(String::as_str));
            return Err(Error::invalid(format!(
                "there is no metric {name:?}{}",
                names::suggest(name, known)
            )));
        };
        metric
            .as_u64()
            .ok_or_else(|| Error::invalid(format!("the metric {name:?} is {metric}, not a whole number")))
    })
}

/// The plan of a join of streams, as a text tree or as JSON. It runs nothing. With `analyze` it has the
/// metrics so far and advice, so read the stream first. Free it with `kw_text_free`.
#[cfg(feature = "driver")]
#[unsafe(no_mangle)]
pub extern "C" fn kw_control_explain(
    control: Option<&kw_control>,
    analyze: bool,
    json: bool,
    out: Option<&mut MaybeUninit<*mut c_char>>,
) -> kw_status {
    produce_text(out, || {
        let explainer = non_null(control, "control")?.explainer.as_ref();
        let explainer = explainer.ok_or_else(|| {
            Error::state("the plan of a join that the host drives is the host's; see kw_control_stats")
        })?;
        let plan = if analyze { explainer.analyze() } else { explainer.explain() };
        Ok(if json { plan.to_json() } else { plan.to_string() })
    })
}

/// Frees a control. The join goes on.
#[unsafe(no_mangle)]
pub extern "C" fn kw_control_free(control: Option<Box<kw_control>>) {
    free(control);
}
