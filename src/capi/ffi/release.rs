//! Where a host's arrays are released.
//!
//! A release callback may need a lock that the reader of the join holds, such as Python's GIL. So a
//! worker never calls one: it parks the array, and the reader releases it between its steps.

use std::panic::RefUnwindSafe;
use std::sync::LazyLock;

use crossbeam_channel::{Receiver, SendError, Sender, unbounded};

use super::ArrowArray;
use crate::Input;

/// Arrays that outlived the join that read them, as rows of a table or of a later join.
static STRAYS: LazyLock<Parking> = LazyLock::new(Parking::default);

/// The arrays of one input that wait to be released.
#[derive(Clone)]
pub struct Parking {
    pub(super) entrance: Sender<ArrowArray>,
    parked: Receiver<ArrowArray>,
}

impl Default for Parking {
    fn default() -> Self {
        let (entrance, parked) = unbounded();
        Self { entrance, parked }
    }
}

impl Parking {
    /// Has the thread that reads `input` release what is parked here.
    pub fn attach(self, input: Input) -> Input {
        input.with_hook(move || {
            self.release();
            release_strays();
            Ok(())
        })
    }

    pub(super) fn release(&self) {
        self.parked.try_iter().for_each(drop);
    }
}

pub(super) fn release_strays() {
    STRAYS.release();
}

/// Keeps a host's array until the last buffer that points into it is dropped.
pub(super) struct Owner {
    pub array: ArrowArray,
    pub parking: Option<Sender<ArrowArray>>,
}

impl RefUnwindSafe for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(parking) = self.parking.as_ref().filter(|_| on_worker())
            && let Err(SendError(array)) =
                parking.send(std::mem::replace(&mut self.array, ArrowArray::empty()))
        {
            // A static keeps its receiver, so this cannot fail.
            let _ = STRAYS.entrance.send(array);
        }
    }
}

fn on_worker() -> bool {
    rayon::current_thread_index().is_some()
        && std::thread::current().name().is_some_and(|name| name.starts_with("keyweld-"))
}
