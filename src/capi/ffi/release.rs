//! Where a host's arrays are released.
//!
//! A release callback may need a lock that the reader of the join holds, such as Python's GIL. So a
//! worker never calls one: it parks the array, and the reader releases it between its steps.

use std::borrow::Borrow;
use std::sync::LazyLock;

use crossbeam_channel::{Receiver, SendError, Sender, unbounded};

use super::ArrowArray;
use crate::Input;
use crate::driver::is_worker;

/// Arrays whose input is gone: a table or a later join kept their rows. Any reader releases them.
static ORPHANS: LazyLock<Parking> = LazyLock::new(Parking::default);

/// The arrays of one input that wait to be released.
#[derive(Clone)]
pub struct Parking {
    sender: Sender<ArrowArray>,
    receiver: Receiver<ArrowArray>,
}

impl Default for Parking {
    fn default() -> Self {
        let (sender, receiver) = unbounded();
        Self { sender, receiver }
    }
}

impl Parking {
    /// Has the thread that reads `input` release what is parked here.
    pub fn attach(self, input: Input) -> Input {
        input.with_hook(move || {
            self.release();
            release_orphans();
            Ok(())
        })
    }

    pub(super) fn guard(&self, array: ArrowArray) -> HostArray {
        HostArray { array, parking: self.sender.clone() }
    }

    pub(super) fn release(&self) {
        self.receiver.try_iter().for_each(drop);
    }
}

pub(super) fn release_orphans() {
    ORPHANS.release();
}

/// A host's array, which is parked if a worker drops it, and released at once on any other thread.
pub(super) struct HostArray {
    array: ArrowArray,
    parking: Sender<ArrowArray>,
}

impl Borrow<ArrowArray> for HostArray {
    fn borrow(&self) -> &ArrowArray {
        &self.array
    }
}

impl Drop for HostArray {
    fn drop(&mut self) {
        if is_worker()
            && let Err(SendError(array)) =
                self.parking.send(std::mem::replace(&mut self.array, ArrowArray::empty()))
        {
            // A static keeps its receiver, so this cannot fail.
            let _ = ORPHANS.sender.send(array);
        }
    }
}
