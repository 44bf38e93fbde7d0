//! A host's own memory pool, condition, interrupt and waker.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::{Wake, Waker};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;

use super::boundary::{free, non_null, produce, texts};
use super::ffi::{ArrowArray, export_batch};
use super::options::{kw_options, update};
use super::status::kw_status;
use crate::side::Both;
use crate::{Error, ErrorKind, MemoryPool, PairCondition, Result, Side};

/// Says that no callback will get `context` again. It is called once, from any thread, also if the
/// call that took it fails. It may be NULL.
pub type kw_done_fn = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// Asks for `bytes` more. False makes the join spill. It must neither block nor call Keyweld.
pub type kw_reserve_fn = Option<unsafe extern "C" fn(context: *mut c_void, bytes: usize) -> bool>;

/// Gives back `bytes` that were reserved. It must not call Keyweld.
pub type kw_release_fn = Option<unsafe extern "C" fn(context: *mut c_void, bytes: usize)>;

/// Tests candidate pairs. `left` and `right` are struct arrays of the columns that were asked for, lent
/// for the call; row `i` of both is one pair. Set `matches[i]`, which starts as 0, where it matches.
/// Any result but 0 fails the join.
pub type kw_condition_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        left: *const ArrowArray,
        right: *const ArrowArray,
        matches: *mut u8,
    ) -> c_int,
>;

/// Returns true to cancel the join.
pub type kw_interrupt_fn = Option<unsafe extern "C" fn(context: *mut c_void) -> bool>;

/// Says that a call which answered `KW_BLOCKED` is worth making again. It may come from any thread,
/// also before that call has returned, and must not call Keyweld.
pub type kw_wake_fn = Option<unsafe extern "C" fn(context: *mut c_void)>;

#[derive(Debug)]
struct HostContext {
    pointer: *mut c_void,
    done: kw_done_fn,
}

// SAFETY: the header says that callbacks get their context on any thread.
unsafe impl Send for HostContext {}
// SAFETY: the header says that several threads may call back at once.
unsafe impl Sync for HostContext {}

impl Drop for HostContext {
    fn drop(&mut self) {
        if let Some(done) = self.done {
            // SAFETY: the host's callback, with the context that came with it.
            unsafe { done(self.pointer) }
        }
    }
}

#[derive(Debug)]
struct HostPool {
    context: HostContext,
    reserve: unsafe extern "C" fn(*mut c_void, usize) -> bool,
    release: unsafe extern "C" fn(*mut c_void, usize),
}

impl MemoryPool for HostPool {
    fn try_reserve(&self, bytes: usize) -> bool {
        // SAFETY: the host's callback, with the context that came with it.
        unsafe { (self.reserve)(self.context.pointer, bytes) }
    }

    fn release(&self, bytes: usize) {
        // SAFETY: the host's callback, with the context that came with it.
        unsafe { (self.release)(self.context.pointer, bytes) }
    }
}

/// Has joins reserve their memory from the host's pool, in place of the process-wide budget.
/// A join starts with 256 KiB, and asks for more as its data grows. The callbacks come from any threads at once.
#[unsafe(no_mangle)]
pub extern "C" fn kw_options_set_memory_pool(
    options: Option<&mut kw_options>,
    reserve: kw_reserve_fn,
    release: kw_release_fn,
    context: *mut c_void,
    done: kw_done_fn,
) -> kw_status {
    let context = HostContext { pointer: context, done };
    update(options, |options| {
        let pool = HostPool {
            context,
            reserve: non_null(reserve, "reserve")?,
            release: non_null(release, "release")?,
        };
        options.engine.memory_pool = Some(Arc::new(pool));
        Ok(())
    })
}

#[derive(Debug)]
struct HostCondition {
    context: HostContext,
    columns: Both<Vec<String>>,
    test: unsafe extern "C" fn(*mut c_void, *const ArrowArray, *const ArrowArray, *mut u8) -> c_int,
}

impl PairCondition for HostCondition {
    fn columns(&self, side: Side) -> Vec<String> {
        self.columns[side].clone()
    }

    fn test(&self, left: &RecordBatch, right: &RecordBatch) -> Result<BooleanArray> {
        let mut matches = vec![0; left.num_rows()];
        let (left, right) = (export_batch(left.clone()), export_batch(right.clone()));
        // SAFETY: the host's callback, with the context that came with it and a byte for each pair.
        match unsafe {
            (self.test)(self.context.pointer, &raw const left, &raw const right, matches.as_mut_ptr())
        } {
            0 => Ok(BooleanBuffer::collect_bool(matches.len(), |pair| matches[pair] != 0).into()),
            code => Err(Error::new(ErrorKind::Input, format!("the condition callback returned {code}"))),
        }
    }
}

/// Adds the host's own `ON` condition over the named columns. A pair must pass both this and the
/// option "condition". `test` is called from any threads at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_options_set_condition(
    options: Option<&mut kw_options>,
    left_columns: *const *const c_char,
    left_count: usize,
    right_columns: *const *const c_char,
    right_count: usize,
    test: kw_condition_fn,
    context: *mut c_void,
    done: kw_done_fn,
) -> kw_status {
    let context = HostContext { pointer: context, done };
    update(options, |options| {
        // SAFETY: the header's rules for text and lists.
        let (left, right) = unsafe {
            (
                texts(left_columns, left_count, "left_columns")?,
                texts(right_columns, right_count, "right_columns")?,
            )
        };
        let condition =
            HostCondition { context, columns: Both { left, right }, test: non_null(test, "test")? };
        options.engine.callback = Some(Arc::new(condition));
        Ok(())
    })
}

#[derive(Clone)]
pub(super) struct Interrupt {
    context: Arc<HostContext>,
    is_interrupted: unsafe extern "C" fn(*mut c_void) -> bool,
}

impl Interrupt {
    pub(super) fn check(&self) -> Result<()> {
        // SAFETY: the host's callback, with the context that came with it.
        match unsafe { (self.is_interrupted)(self.context.pointer) } {
            true => Err(Error::new(ErrorKind::Cancelled, "the join was interrupted")),
            false => Ok(()),
        }
    }
}

/// Has the calling thread ask `is_interrupted` between its steps of work, wherever Keyweld's own
/// workers run the join. This also cancels calls that give no `kw_control`, such as `kw_table_build`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_options_set_interrupt(
    options: Option<&mut kw_options>,
    is_interrupted: kw_interrupt_fn,
    context: *mut c_void,
    done: kw_done_fn,
) -> kw_status {
    let context = Arc::new(HostContext { pointer: context, done });
    update(options, |options| {
        let interrupt = Interrupt { context, is_interrupted: non_null(is_interrupted, "is_interrupted")? };
        options.interrupt = Some(interrupt);
        Ok(())
    })
}

/// The way to wake one of the host's tasks. Any threads may use it at once.
pub struct kw_waker(Waker);

impl kw_waker {
    pub(super) fn or_none(waker: Option<&Self>) -> &Waker {
        waker.map_or(Waker::noop(), |waker| &waker.0)
    }
}

struct HostWaker {
    context: HostContext,
    wake: unsafe extern "C" fn(*mut c_void),
}

impl Wake for HostWaker {
    fn wake(self: Arc<Self>) {
        // SAFETY: the host's callback, with the context that came with it.
        unsafe { (self.wake)(self.context.pointer) }
    }
}

/// Makes a waker for `kw_build_work` and `kw_lane_pull`.
#[unsafe(no_mangle)]
pub extern "C" fn kw_waker_new(
    wake: kw_wake_fn,
    context: *mut c_void,
    done: kw_done_fn,
    out: Option<&mut MaybeUninit<Box<kw_waker>>>,
) -> kw_status {
    let context = HostContext { pointer: context, done };
    produce(out, || {
        Ok(Box::new(kw_waker(Arc::new(HostWaker { context, wake: non_null(wake, "wake")? }).into())))
    })
}

/// Frees a waker. A join that was given it may still wake it, until `done` is called.
#[unsafe(no_mangle)]
pub extern "C" fn kw_waker_free(waker: Option<Box<kw_waker>>) {
    free(waker);
}
