//! Streams in and a stream out, on Keyweld's own workers.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use super::boundary::{free, non_null, produce, take, texts};
use super::control::kw_control;
use super::ffi::{ArrowArrayStream, ImportedStream, Parking, export_join, take_join};
use super::options::kw_options;
use super::status::{call, kw_status};
use super::table::kw_table;
use crate::{BuiltTable, Input, Joined, Result, Side, TableCache};

impl kw_options {
    /// A stream that the host gave as the argument for `side`.
    pub(super) fn input(&self, stream: Option<ArrowArrayStream>, side: Side) -> Result<Input> {
        let input = self.named_input(stream, &side.to_string())?;
        Ok(self.rows[side].into_iter().fold(input, Input::with_rows))
    }

    pub(super) fn named_input(&self, stream: Option<ArrowArrayStream>, name: &str) -> Result<Input> {
        let mut stream = non_null(stream, name)?;
        let input = match take_join(&mut stream) {
            Some(joined) => joined.into(),
            None => ImportedStream::new(stream, name, self.checks, Parking::default())?.into_input(),
        };
        Ok(self.interruptible(input))
    }

    pub(super) fn interruptible(&self, input: Input) -> Input {
        self.interrupt
            .iter()
            .cloned()
            .fold(input, |input, interrupt| input.with_hook(move || interrupt.check()))
    }
}

impl kw_table {
    fn built(table: BuiltTable) -> Box<Self> {
        Box::new(Self { table: table.into(), probe_format: None })
    }
}

/// Keeps the last table for as long as its comparison values stay the same. Any threads may use it at once.
pub struct kw_cache {
    cache: TableCache,
    options: kw_options,
}

/// Writes the join that `start` returns as a stream, and its control if the host wants that.
pub(super) fn produce_stream(
    out: Option<&mut MaybeUninit<ArrowArrayStream>>,
    control_out: Option<&mut MaybeUninit<Box<kw_control>>>,
    start: impl FnOnce() -> Result<Joined>,
) -> kw_status {
    let export = || {
        let (out, joined) = (non_null(out, "out")?, start()?);
        let control = control_out.map(|out| (out, kw_control::of_streams(&joined)));
        Ok((out, export_join(joined), control))
    };
    call(None, export, |(out, stream, control)| {
        out.write(stream);
        if let Some((out, control)) = control {
            out.write(control);
        }
    })
}

/// Checks the options, and writes the lazy result to `out`. Takes both inputs.
///
/// The thread that reads `out` reads the inputs and releases their arrays, and works beside Keyweld's
/// workers. Releasing `out` stops the join; its batches stay valid. `control` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_join(
    left: *mut ArrowArrayStream,
    right: *mut ArrowArrayStream,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<ArrowArrayStream>>,
    control: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let (left, right) = unsafe { (take(left), take(right)) };
    produce_stream(out, control, || {
        let options = kw_options::or_default(options);
        let (left, right) = (options.input(left, Side::Left)?, options.input(right, Side::Right)?);
        crate::join(left, right, &options.engine)
    })
}

/// Takes `right`, reads it now, and builds a table that many joins can probe.
/// It uses the options' keys, "nulls_equal" and resources.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_table_build(
    right: *mut ArrowArrayStream,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Box<kw_table>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let right = unsafe { take(right) };
    produce(out, || {
        let options = kw_options::or_default(options);
        crate::build(options.input(right, Side::Right)?, &options.engine).map(kw_table::built)
    })
}

/// As `kw_join`, with a reusable table as the right side. Keys, "nulls_equal" and resources that
/// `options` leaves out are the table's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_table_join(
    table: Option<&kw_table>,
    left: *mut ArrowArrayStream,
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<ArrowArrayStream>>,
    control: Option<&mut MaybeUninit<Box<kw_control>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let left = unsafe { take(left) };
    produce_stream(out, control, || {
        let (table, options) =
            (BuiltTable::from(non_null(table, "table")?.table.clone()), kw_options::or_default(options));
        table.probe(options.input(left, Side::Left)?, &options.engine)
    })
}

/// Makes a cache whose tables are built as by `kw_table_build` with `options`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_cache_new(
    options: Option<&kw_options>,
    out: Option<&mut MaybeUninit<Box<kw_cache>>>,
) -> kw_status {
    produce(out, || {
        let options = kw_options::or_default(options).into_owned();
        Ok(Box::new(kw_cache { cache: TableCache::new(options.engine.clone()), options }))
    })
}

/// Gives the last table if the `count` named comparison values are the last call's, and only
/// releases `right`. For other values it builds a new table from `right`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_cache_get(
    cache: Option<&kw_cache>,
    names: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    right: *mut ArrowArrayStream,
    out: Option<&mut MaybeUninit<Box<kw_table>>>,
) -> kw_status {
    // SAFETY: the header's rules for Arrow inputs.
    let right = unsafe { take(right) };
    produce(out, || {
        // SAFETY: the header's rules for text and lists.
        let (names, values) = unsafe { (texts(names, count, "names")?, texts(values, count, "values")?) };
        let kw_cache { cache, options } = non_null(cache, "cache")?;
        let values: Vec<_> = names.into_iter().zip(values).collect();
        cache.get(&values, || options.input(right, Side::Right)).map(kw_table::built)
    })
}

/// Frees a cache. Tables that it gave out stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn kw_cache_free(cache: Option<Box<kw_cache>>) {
    free(cache);
}
