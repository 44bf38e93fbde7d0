//! Tasks that decode and encode files around the join, run by rayon.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::Receiver;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

/// A rayon pool of which the thread that made it is a member. `None` if that is the only thread.
#[derive(Clone)]
pub struct TaskPool(Option<Arc<ThreadPool>>);

/// A result that is being computed.
pub struct Task<T>(Receiver<Result<T>>);

impl TaskPool {
    /// `threads` counts the calling thread, which runs tasks while it waits for one.
    pub fn new(threads: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new().num_threads(threads).use_current_thread();
        let build = || builder.thread_name(|_| "keyweld-files".into()).build().map(Arc::new);
        Ok(Self((threads > 1).then(build).transpose().context("cannot start a thread")?))
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        // Nobody listens for the result if the join has failed.
        let run = move || drop(sender.send(contain(work)));
        match &self.0 {
            Some(pool) => pool.spawn_fifo(run),
            None => run(),
        }
        Task(receiver)
    }
}

impl<T> Task<T> {
    pub fn is_done(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn wait(self) -> Result<T> {
        // Once no task is queued, another thread is running this one, so blocking is safe.
        while !self.is_done() && rayon::yield_now() == Some(Yield::Executed) {}
        self.0.recv()?
    }
}

/// Turns a panic into an error. The Arrow and Parquet decoders panic on some damaged files.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!("{}", text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("internal error")))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::thread;

    use super::*;

    #[test]
    fn tasks_end_on_at_most_the_given_threads_whoever_waits() {
        for threads in 1..=3 {
            let check = move || {
                let pool = TaskPool::new(threads).unwrap();
                let spawn = || Vec::from_iter((0..200).map(|_| pool.spawn(|| Ok(thread::current().id()))));
                let wait =
                    |tasks: Vec<Task<_>>| Vec::from_iter(tasks.into_iter().map(|task| task.wait().unwrap()));
                let (own, foreign) = (wait(spawn()), spawn());
                let foreign = thread::spawn(move || wait(foreign)).join().unwrap();
                assert!(
                    HashSet::<_>::from_iter([own, foreign, vec![thread::current().id()]].concat()).len()
                        <= threads
                );
                assert_eq!(pool.spawn::<()>(|| panic!("damaged")).wait().unwrap_err().to_string(), "damaged");
            };
            thread::spawn(check).join().unwrap();
        }
    }
}
