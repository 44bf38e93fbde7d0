//! What a join does to its process: threads, signals and forks. Each test gets its own.
#![cfg(target_os = "linux")]

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use keyweld::JoinKind::*;
use keyweld::{ErrorKind, Joined, Options, join};

use crate::support::*;

const FOLDER: &str = "KEYWELD_TEST_FOLDER";

/// Runs the test `name` again in a process of its own, where it does `work` with a spill folder.
/// The folder must be empty when that process has ended.
fn run_alone(name: &str, variables: Option<(&str, &str)>, work: impl FnOnce(&Path)) -> ExitStatus {
    if let Some(folder) = std::env::var_os(FOLDER) {
        work(&PathBuf::from(folder));
        std::process::exit(42);
    }
    let (folder, mut command) =
        (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
    let output = command
        .args(["--exact", "--nocapture", name])
        .env(FOLDER, folder.path())
        .envs(variables)
        .output()
        .unwrap();
    print!("{}", String::from_utf8_lossy(&output.stderr));
    assert_no_trace_in(folder.path());
    output.status
}

pub fn alone(name: &str, work: impl FnOnce(&Path)) {
    // A fixed threshold makes glibc give back what is freed, so that resident memory is memory in use.
    assert_eq!(run_alone(name, Some(("MALLOC_MMAP_THRESHOLD_", "65536")), work).code(), Some(42));
}

/// As `alone`, with the allocator as users have it.
pub fn alone_untuned(name: &str, work: impl FnOnce(&Path)) {
    assert_eq!(run_alone(name, None, work).code(), Some(42));
}

/// The name of the test that is running.
pub fn own_name() -> String {
    std::thread::current().name().unwrap().into()
}

/// The system lists a thread for a moment after it has been joined.
pub fn assert_threads_return_to(count: u64) {
    let waits = (0..10_000).take_while(|_| status("Threads") != count);
    waits.for_each(|_| std::thread::sleep(Duration::from_millis(1)));
    assert_eq!(status("Threads"), count, "a thread is left");
}

/// A number from `/proc/self/status`.
pub fn status(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// A join that has spilled, and has returned one batch.
fn spilling_join(folder: &Path) -> Joined {
    let options = Options { threads: Some(4), spill_dir: Some(folder.into()), ..limited(Inner) };
    let mut joined = join(counting(200_000, 64), counting(200_000, 64), &options).unwrap();
    assert!(joined.next_batch().unwrap().is_some() && !open_files(folder).is_empty());
    joined
}

#[test]
fn a_dropped_join_leaves_no_thread_or_file() {
    alone("process::a_dropped_join_leaves_no_thread_or_file", |folder| {
        let (threads, joined) = (status("Threads"), spilling_join(folder));
        assert!(status("Threads") > threads);
        drop(joined);
        assert_no_trace_in(folder);
        assert_threads_return_to(threads);
    });
}

#[test]
fn a_killed_process_leaves_no_file() {
    let status = run_alone("process::a_killed_process_leaves_no_file", None, |folder| {
        let _joined = spilling_join(folder);
        // SAFETY: `raise` has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    assert_eq!(status.signal(), Some(libc::SIGKILL));
}

#[test]
fn a_limit_on_file_size_is_an_error_and_no_signal() {
    alone("process::a_limit_on_file_size_is_an_error_and_no_signal", |folder| {
        let limit = libc::rlimit { rlim_cur: MIB, rlim_max: MIB };
        // SAFETY: the pointer is to a live value.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &raw const limit) }, 0);
        let options = Options { spill_dir: Some(folder.into()), ..limited(Inner) };
        let error =
            count(&mut join(counting(400_000, 64), counting(400_000, 64), &options).unwrap()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Spill && error.to_string().contains(folder.to_str().unwrap()),
            "{error}"
        );
    });
}

#[test]
fn a_forked_child_joins_again() {
    alone("process::a_forked_child_joins_again", |folder| {
        let options = Options { threads: Some(4), ..on_k(Inner) };
        let rows = || count(&mut join(counting(200_000, 8), counting(200_000, 8), &options)?);
        assert_eq!(rows().unwrap(), 200_000);
        // First with no join alive, then with one whose workers the child lacks.
        for is_alive in [false, true] {
            let _live = is_alive.then(|| spilling_join(folder));
            let mut status = -1;
            // SAFETY: the child only joins, under an alarm, and leaves by `_exit`; the pointer is to a live value.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(100);
                    libc::_exit(i32::from(rows().ok() != Some(200_000)));
                }
                assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
            }
            assert_eq!(status, 0);
        }
    });
}
