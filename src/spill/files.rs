//! Spill files. They have no name from the start, so that nothing is left however the process ends.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use memmap2::{Mmap, MmapOptions};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::memory::{BufferPool, Gauge, KIB, MIB, shared_budget, show_size};
use crate::plan::Resources;
use crate::{Error, ErrorKind, Result};

/// A probe and the reusable table behind it have a store each, and together stay under 32 files.
const MAX_OPEN_FILES: usize = 14;

/// Dropping a window interrupts every other thread of the process, which takes longer than copying fewer bytes.
const MAPPED_FROM: usize = 128 * KIB;

/// A file that is beyond the page cache goes to disk this many bytes at a time.
const WRITTEN_BEHIND: u64 = 16 * MIB as u64;

/// The metrics of a store.
#[derive(Default)]
pub(crate) struct DiskUse {
    pub folder: OnceLock<PathBuf>,
    pub bytes: Gauge,
    pub written: AtomicU64,
}

pub(crate) struct SpillFiles {
    pub usage: Arc<DiskUse>,
    pub is_allowed: bool,
    limit: usize,
    /// The least recently handed out first.
    files: Mutex<Vec<Weak<SpillFile>>>,
    writes: Trap,
    reads: Trap,
}

/// For tests: springs at one numbered call.
struct Trap(Option<u64>, AtomicU64);

impl Trap {
    fn springs(&self) -> bool {
        self.0.is_some_and(|number| self.1.fetch_add(1, Relaxed) == number)
    }
}

/// Its spill is freed when the last block in it is dropped.
pub(super) struct SpillFile {
    file: File,
    len: AtomicU64,
    usage: Arc<DiskUse>,
}

/// What the page cache is told about some bytes of a file.
#[derive(Clone, Copy)]
enum Advice {
    /// The disk starts to read those that are not cached, and nothing around them.
    WillNeed,
    /// Those that are on disk leave the cache, and the others start on their way there.
    DontNeed,
}

impl SpillFile {
    /// For blocks that lie end to end.
    pub fn start_reading(&self, blocks: &[Extent]) {
        self.advise(Advice::WillNeed, span(blocks));
    }

    /// Whether the file would push other files out of the page cache, only to lose its place there too.
    /// A small one is mostly read again before it is ever written.
    fn is_beyond_cache(&self) -> bool {
        self.len.load(Relaxed) > 16 * WRITTEN_BEHIND && self.usage.bytes.level() > shared_budget() / 4
    }

    #[cfg(target_os = "linux")]
    fn advise(&self, advice: Advice, (offset, len): (u64, usize)) {
        let advice = match advice {
            Advice::WillNeed => libc::POSIX_FADV_WILLNEED,
            Advice::DontNeed => libc::POSIX_FADV_DONTNEED,
        };
        // SAFETY: the call takes no pointer, and the descriptor is open. It changes no contents.
        unsafe {
            libc::posix_fadvise(
                std::os::fd::AsRawFd::as_raw_fd(&self.file),
                offset as i64,
                len as i64,
                advice,
            )
        };
    }

    #[cfg(not(target_os = "linux"))]
    fn advise(&self, _: Advice, _: (u64, usize)) {}
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.usage.bytes.remove(*self.len.get_mut() as usize);
    }
}

/// Where a block is in its file.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub offset: u64,
    len: usize,
    checksum: u64,
}

impl Extent {
    pub fn end(&self) -> u64 {
        self.offset + self.len as u64
    }
}

impl SpillFiles {
    pub fn new(resources: &Resources) -> Self {
        let folder = resources.spill_dir.clone().map_or_else(OnceLock::new, OnceLock::from);
        Self {
            usage: Arc::new(DiskUse { folder, ..DiskUse::default() }),
            is_allowed: resources.spill,
            limit: resources.disk_limit.map_or(usize::MAX, |limit| limit as usize),
            files: Mutex::default(),
            writes: Trap(resources.stress.get().fail_spill_write, 0.into()),
            reads: Trap(resources.stress.get().fail_spill_read, 0.into()),
        }
    }

    /// A new file, since writers to one file wait for each other; or, at the cap, one to share.
    pub(super) fn file(&self) -> Result<Arc<SpillFile>> {
        let mut files = self.files.lock();
        files.retain(|file| file.strong_count() > 0);
        let shared = (files.len() >= MAX_OPEN_FILES).then(|| files.remove(0).upgrade()).flatten();
        let file = shared.map_or_else(|| self.create(), Ok)?;
        files.push(Arc::downgrade(&file));
        Ok(file)
    }

    fn create(&self) -> Result<Arc<SpillFile>> {
        let file = tempfile::tempfile_in(self.usage.folder.get_or_init(default_folder));
        let file = file.map_err(|cause| self.usage.error("cannot create a spill file", cause))?;
        // Nobody can open it by name; this closes `/proc` too, on file systems that have permissions.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        Ok(Arc::new(SpillFile { file, len: 0.into(), usage: self.usage.clone() }))
    }

    /// Appends blocks that lie end to end in `bytes`. With `pwrite` a full disk is an error, not a SIGBUS.
    pub(super) fn write(
        &self,
        file: &SpillFile,
        bytes: &[u8],
        lens: impl Iterator<Item = usize>,
    ) -> Result<Vec<Extent>> {
        let fail = |cause| self.usage.error("cannot write a spill file", cause);
        if !self.usage.bytes.try_add(bytes.len(), self.limit) {
            return Err(fail(io::Error::other(format!(
                "the disk_limit of {} is reached",
                show_size(self.limit)
            ))));
        }
        let offset = file.len.fetch_add(bytes.len() as u64, Relaxed);
        if offset + bytes.len() as u64 > largest_file() {
            return Err(fail(io::Error::from_raw_os_error(libc::EFBIG)));
        }
        if self.writes.springs() {
            return Err(fail(io::Error::from_raw_os_error(libc::ENOSPC)));
        }
        file.file.write_all_at(bytes, offset).map_err(fail)?;
        let end = (offset + bytes.len() as u64) / WRITTEN_BEHIND * WRITTEN_BEHIND;
        if end > offset && file.is_beyond_cache() {
            // The newest bytes start on their way, and the oldest have arrived by now.
            let len = end.min(6 * WRITTEN_BEHIND);
            file.advise(Advice::DontNeed, (end - len, len as usize));
        }
        self.usage.written.fetch_add(bytes.len() as u64, Relaxed);
        let extents = lens.scan(0, |end, len| {
            let block = std::mem::replace(end, *end + len)..*end;
            Some(Extent {
                offset: offset + block.start as u64,
                len: block.len(),
                checksum: xxh3_64(&bytes[block]),
            })
        });
        Ok(extents.collect())
    }

    /// Calls `visit` with each of some blocks that lie end to end, once it is known to hold what was written.
    pub(super) fn read(
        &self,
        file: &SpillFile,
        blocks: &[Extent],
        buffer_pool: &Arc<BufferPool>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let fail = |cause| file.usage.error("cannot read a spill file", cause);
        let (offset, len) = span(blocks);
        let (mut window, mut copy) = (None, None);
        let mut bytes = if len >= MAPPED_FROM {
            // SAFETY: the file has no name, and nothing changes or cuts off bytes that were written to it.
            let mapped = unsafe { MmapOptions::new().offset(offset).len(len).map(&file.file) };
            let window = window.insert(mapped.map_err(fail)?);
            populate(window).map_err(fail)?;
            &window[..]
        } else {
            let copy = copy.insert(buffer_pool.filled(MAPPED_FROM)?);
            file.file.read_exact_at(&mut copy.bytes_mut()[..len], offset).map_err(fail)?;
            copy.bytes()
        };
        for extent in blocks {
            let block = bytes.split_off(..extent.len).expect("the span covers its blocks");
            crate::simd::prefetch_all(block);
            if xxh3_64(block) != extent.checksum || self.reads.springs() {
                return Err(fail(io::Error::other("a block is damaged: its checksum does not match")));
            }
            visit(block)?;
        }
        drop(window);
        if file.is_beyond_cache() {
            file.advise(Advice::DontNeed, (offset, len));
        }
        Ok(())
    }
}

/// The offset and the length of blocks that lie end to end.
pub(super) fn span(blocks: &[Extent]) -> (u64, usize) {
    (blocks.first().map_or(0, |first| first.offset), blocks.iter().map(|block| block.len).sum())
}

/// Reads a window in up front. Unlike `MAP_POPULATE`, this reports a read error that would become a SIGBUS.
fn populate(window: &Mmap) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return match window.advise(memmap2::Advice::PopulateRead) {
        // Linux before 5.14 lacks the advice, and reads the pages as they are touched.
        Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        outcome => outcome,
    };
    #[cfg(not(target_os = "linux"))]
    window.advise(memmap2::Advice::WillNeed)
}

impl DiskUse {
    fn error(&self, what: &str, cause: io::Error) -> Error {
        let folder = self.folder.get_or_init(default_folder).display();
        let kind =
            if cause.kind() == io::ErrorKind::OutOfMemory { ErrorKind::Memory } else { ErrorKind::Spill };
        Error::new(kind, format!("{what} in {folder}: {cause}"))
    }
}

/// Writing past the process's file size limit would raise SIGXFSZ in the host.
fn largest_file() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a live `rlimit`, which a failure leaves as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    limit.rlim_cur
}

/// The first usual folder that is on a disk: spilling to one in memory would free nothing.
fn default_folder() -> PathBuf {
    let usual = [Some(std::env::temp_dir()), Some("/var/tmp".into()), std::env::home_dir()];
    usual.into_iter().flatten().find(|folder| is_on_disk(folder)).unwrap_or_else(|| ".".into())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn a_changed_byte_is_noticed() {
        let store = SpillFiles::new(&Resources::new(&Options::default()).unwrap());
        let file = store.file().unwrap();
        let buffer_pool = BufferPool::new(crate::memory::Budget::new(None, None), 0);
        for len in [6, MAPPED_FROM] {
            let extents = store.write(&file, &vec![7; 2 * len], [len, len].into_iter()).unwrap();
            file.file.write_all_at(b"X", extents[1].offset + 2).unwrap();
            let mut seen = Vec::new();
            let outcome = store.read(&file, &extents, &buffer_pool, |block| {
                seen.extend_from_slice(block);
                Ok(())
            });
            assert!(seen == vec![7; len] && outcome.unwrap_err().to_string().contains("damaged"));
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_in_memory_is_not_on_disk() {
        assert!(!is_on_disk(Path::new("/dev/shm")));
    }
}
