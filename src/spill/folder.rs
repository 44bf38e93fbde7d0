//! Where spill files go when no folder is given.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// The folders to try, in order. Those on a disk come first: spilling to one in memory frees little.
pub(super) fn candidates() -> Vec<PathBuf> {
    let usual = [Some(std::env::temp_dir()), Some("/var/tmp".into()), std::env::home_dir()];
    let mut folders: Vec<PathBuf> = usual.into_iter().flatten().collect();
    folders.sort_by_cached_key(|folder| !is_on_disk(folder));
    folders
}

/// The first of `folders` that can be written, and a nameless file in it. If none can, the first and its error.
pub(super) fn first_writable(folders: &[PathBuf]) -> (PathBuf, io::Result<File>) {
    let mut tries = folders.iter().map(|folder| (folder.clone(), tempfile::tempfile_in(folder)));
    let first = tries.next().expect("there is always a temporary folder");
    if first.1.is_ok() { first } else { tries.find(|(_, file)| file.is_ok()).unwrap_or(first) }
}

#[cfg(target_os = "linux")]
fn is_on_disk(folder: &Path) -> bool {
    const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6]; // tmpfs and ramfs
    let Ok(folder) = File::open(folder) else { return false };
    // SAFETY: `statfs` is plain data, the descriptor is open, and the pointer is to a live value.
    unsafe {
        let mut facts: libc::statfs = std::mem::zeroed();
        libc::fstatfs(std::os::fd::AsRawFd::as_raw_fd(&folder), &raw mut facts) == 0
            && !IN_MEMORY.contains(&(facts.f_type as u32))
    }
}

#[cfg(not(target_os = "linux"))]
fn is_on_disk(folder: &Path) -> bool {
    folder.is_dir()
}

#[cfg(all(test, target_os = "linux", not(miri)))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_memory_is_not_on_disk() {
        assert!(!is_on_disk(Path::new("/dev/shm")));
    }

    #[test]
    fn a_folder_that_cannot_be_written_is_passed_over() {
        // Not even root can make a file in `/proc`.
        let (writable, read_only) = (tempfile::tempdir().unwrap(), PathBuf::from("/proc"));
        let (folder, file) = first_writable(&[read_only.clone(), writable.path().into()]);
        assert!(folder == writable.path() && file.is_ok());
        let (folder, file) = first_writable(&[read_only.clone(), "/proc/sys".into()]);
        assert!(folder == read_only && file.is_err());
    }
}
