//! An output file that appears whole or not at all.
//!
//! It is written without a name, so that no error, signal or crash can leave a part of it behind.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

pub type Writer = Arc<File>;

pub struct Destination {
    name: String,
    file: Writer,
    /// The name that the file gets at the end. Pipes and devices are written as they are.
    path: Option<PathBuf>,
}

impl Destination {
    /// `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdout = path == Path::new("-") || path == Path::new("/dev/stdout");
        let name = if is_stdout { "standard output".into() } else { path.display().to_string() };
        let opened = match is_stdout {
            true => io::stdout().as_fd().try_clone_to_owned().map(|stdout| (stdout.into(), None)),
            false => open_path(path),
        };
        let (file, path) = opened.with_context(|| format!("cannot write {name}"))?;
        Ok(Self { name, file: Arc::new(file), path })
    }

    /// Writes a whole file.
    pub fn save(path: &Path, text: &str) -> Result<()> {
        let destination = Self::open(path)?;
        destination.writer().write_all(text.as_bytes()).with_context(|| destination.failure())?;
        destination.commit()
    }

    pub fn writer(&self) -> Writer {
        self.file.clone()
    }

    pub fn is_seekable(&self) -> bool {
        self.file.metadata().is_ok_and(|facts| facts.is_file())
    }

    /// The start of a message about a failed write.
    pub fn failure(&self) -> String {
        format!("cannot write {}", self.name)
    }

    pub fn commit(self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        without_interrupts(|| give_name(&self.file, path)).with_context(|| self.failure())
    }
}

fn open_path(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let (path, permissions) = match fs::metadata(path) {
        Ok(facts) => {
            // Also for a file that will be replaced: one that may not be written must stay.
            let existing = File::options().append(true).open(path)?;
            if !facts.is_file() || path.starts_with("/dev/fd") {
                return Ok((existing, None));
            }
            (fs::canonicalize(path)?, Some(facts.permissions()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => (std::path::absolute(path)?, None),
        Err(error) => return Err(error),
    };
    let file = tempfile::tempfile_in(folder_of(&path))?;
    file.set_permissions(permissions.unwrap_or_else(usual_permissions))?;
    Ok((file, Some(path)))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A link cannot replace a file, so the file gets a free name first, and a rename does the rest.
fn give_name(mut file: &File, path: &Path) -> io::Result<()> {
    let mut names = tempfile::Builder::new();
    names.prefix(".keyweld-");
    if let Ok(linked) = names.make_in(folder_of(path), |name| link(file, name)) {
        return Ok(linked.persist(path)?);
    }
    // Only Linux can link a file without a name, and not on every file system.
    let mut copy = names.tempfile_in(folder_of(path))?;
    copy.as_file().set_permissions(file.metadata()?.permissions())?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    Ok(copy.into_temp_path().persist(path)?)
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let to = CString::new(name.as_os_str().as_bytes())?;
    let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
    // SAFETY: both paths end with a NUL and outlive the call.
    let status = unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), follow) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// What a newly created file would get.
fn usual_permissions() -> Permissions {
    // SAFETY: `umask` only swaps a number, and the second call puts it back.
    let mask = unsafe {
        let mask = libc::umask(0o077);
        libc::umask(mask);
        mask
    };
    Permissions::from_mode((0o666 & !mask) as _)
}

/// Ignores Ctrl-C for as long as the file has its temporary name.
fn without_interrupts<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: ignoring a signal installs no code.
    let before = unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    let result = work();
    // SAFETY: this is the disposition that the process had.
    unsafe { libc::signal(libc::SIGINT, before) };
    result
}
