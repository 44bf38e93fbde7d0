//! Spill files. They have no name from the start, so that nothing is left however the process ends.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use memmap2::{Mmap, MmapOptions};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::folder;
use crate::memory::{Budget, BufferPool, Charge, Gauge, KIB, MIB, Reservation, shared_budget, show_size};
use crate::plan::Resources;
use crate::{Error, ErrorKind, Result};

/// A probe and the reusable table behind it have files of their own, and together stay under 32 files.
const MAX_OPEN_FILES: usize = 14;

/// Dropping a window interrupts every other thread of the process, which takes longer than copying fewer bytes.
const MAPPED_FROM: usize = 128 * KIB;

/// A file that is too large for the page cache is pushed to the disk this many bytes at a time.
const WRITEBACK_BYTES: u64 = 16 * MIB as u64;

/// The metrics of a join's files.
#[derive(Default)]
pub(crate) struct DiskUse {
    pub folder: OnceLock<PathBuf>,
    pub bytes: Gauge,
    pub written: AtomicU64,
}

pub(crate) struct SpillFiles {
    pub usage: Arc<DiskUse>,
    budget: Arc<Budget>,
    limit: usize,
    /// The least recently handed out first.
    files: Mutex<Vec<Weak<SpillFile>>>,
    writes: Fault,
    reads: Fault,
}

/// For tests: the number of the call that fails, and the calls so far.
struct Fault(Option<u64>, AtomicU64);

impl Fault {
    fn is_due(&self) -> bool {
        cfg!(feature = "stress") && self.0.is_some_and(|number| self.1.fetch_add(1, Relaxed) == number)
    }
}

/// Its space is freed when the last block in it is dropped.
pub(super) struct SpillFile {
    file: File,
    len: AtomicU64,
    usage: Arc<DiskUse>,
    block_list: Mutex<ListMemory>,
}

/// Pays for the entries in memory that say where a file's blocks are.
#[derive(Default)]
struct ListMemory {
    bytes: usize,
    steps: Vec<(Charge, Reservation)>,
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
        self.len.load(Relaxed) > 16 * WRITEBACK_BYTES && self.usage.bytes.level() > shared_budget() / 4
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
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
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
    pub fn new(resources: &Resources, budget: Arc<Budget>) -> Self {
        let folder = resources.spill_dir.clone().map_or_else(OnceLock::new, OnceLock::from);
        Self {
            usage: Arc::new(DiskUse { folder, ..DiskUse::default() }),
            budget,
            limit: resources.disk_limit.map_or(usize::MAX, |limit| limit as usize),
            files: Mutex::default(),
            writes: Fault(resources.stress.get().fail_spill_write, 0.into()),
            reads: Fault(resources.stress.get().fail_spill_read, 0.into()),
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
        let file = match self.usage.folder.get() {
            Some(folder) => tempfile::tempfile_in(folder),
            None => {
                let (chosen, file) = folder::first_writable(&folder::candidates());
                self.usage.folder.get_or_init(|| chosen);
                file
            }
        };
        let file = file.map_err(|cause| self.usage.error("cannot create a spill file", cause))?;
        // Nobody can open it by name; this closes `/proc` too, on file systems that have permissions.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        Ok(Arc::new(SpillFile {
            file,
            len: 0.into(),
            usage: self.usage.clone(),
            block_list: Mutex::default(),
        }))
    }

    /// Notes that the entries for the blocks of `file` take `added` bytes more and `removed` fewer.
    pub(super) fn count_block_list(&self, file: &SpillFile, added: usize, removed: usize) {
        const STEP_BYTES: usize = 16 * KIB;
        let mut list = file.block_list.lock();
        list.bytes = list.bytes + added - removed;
        while list.steps.len() * STEP_BYTES < list.bytes {
            // Spilling must go on after a refusal. The entries are few, and the working memory then covers them.
            list.steps
                .push((self.budget.charge(STEP_BYTES), self.budget.reserve_up_to(STEP_BYTES, STEP_BYTES)));
        }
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
        if self.writes.is_due() {
            return Err(fail(io::Error::from_raw_os_error(libc::ENOSPC)));
        }
        file.file.write_all_at(bytes, offset).map_err(fail)?;
        let end = (offset + bytes.len() as u64) / WRITEBACK_BYTES * WRITEBACK_BYTES;
        if end > offset && file.is_beyond_cache() {
            // This starts writing the newest bytes back, and drops those that earlier calls wrote back.
            let len = end.min(6 * WRITEBACK_BYTES);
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
        pool: &Arc<BufferPool>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let fail = |cause| file.usage.error("cannot read a spill file", cause);
        let (offset, len) = span(blocks);
        let (mut window, mut copy) = (None, None);
        let mut bytes = if len >= MAPPED_FROM {
            // SAFETY: the file has no name and only grows, and each of its bytes is written once, before it is read.
            let mapped = unsafe { MmapOptions::new().offset(offset).len(len).map(&file.file) };
            let window = window.insert(mapped.map_err(fail)?);
            populate(window).map_err(fail)?;
            &window[..]
        } else {
            let copy = copy.insert(pool.filled(MAPPED_FROM)?);
            file.file.read_exact_at(&mut copy.bytes_mut()[..len], offset).map_err(fail)?;
            copy.bytes()
        };
        for extent in blocks {
            let block = bytes.split_off(..extent.len).expect("the span covers its blocks");
            crate::simd::prefetch_all(block);
            if xxh3_64(block) != extent.checksum || self.reads.is_due() {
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
        let folder = self.folder.get().expect("making the first file chose it").display();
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

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn a_changed_byte_is_noticed() {
        let files = SpillFiles::new(&Resources::new(&Options::default()).unwrap(), Budget::new(None, None));
        let file = files.file().unwrap();
        for len in [6, MAPPED_FROM] {
            let extents = files.write(&file, &vec![7; 2 * len], [len, len].into_iter()).unwrap();
            file.file.write_all_at(b"X", extents[1].offset + 2).unwrap();
            let mut seen = Vec::new();
            let outcome = files.read(&file, &extents, BufferPool::none(), |block| {
                seen.extend_from_slice(block);
                Ok(())
            });
            assert!(seen == vec![7; len] && outcome.unwrap_err().to_string().contains("damaged"));
        }
    }
}
