//! The threads that decode and encode files around the join.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, select_biased};

type Work = Box<dyn FnOnce() + Send>;

/// A queue of tasks. A thread that waits for one runs others meanwhile, so no worker is needed.
#[derive(Clone)]
pub struct Pool {
    add: Sender<Work>,
    queue: Receiver<Work>,
}

/// A result that is being computed.
pub struct Task<T> {
    result: Receiver<Result<T>>,
    pool: Pool,
}

impl Pool {
    pub fn new(workers: usize) -> Result<Self> {
        let (add, queue) = crossbeam_channel::unbounded::<Work>();
        for _ in 0..workers {
            let queue = queue.clone();
            let worker = std::thread::Builder::new().name("keyweld-files".into());
            worker.spawn(move || queue.iter().for_each(|work| work())).context("cannot start a thread")?;
        }
        Ok(Self { add, queue })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        let (done, result) = crossbeam_channel::bounded(1);
        // Nobody listens for the result if the join has ended early.
        let work = move || drop(done.send(contain(work)));
        self.add.send(Box::new(work)).expect("the pool holds a receiver");
        Task { result, pool: self.clone() }
    }
}

impl<T> Task<T> {
    pub fn is_done(&self) -> bool {
        !self.result.is_empty()
    }

    pub fn wait(self) -> Result<T> {
        loop {
            select_biased! {
                recv(self.result) -> result => return result?,
                recv(self.pool.queue) -> work => work?(),
            }
        }
    }
}

/// Turns a panic into an error. The Arrow and Parquet decoders panic on some damaged files.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!("{}", text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("internal error")))
    })
}
