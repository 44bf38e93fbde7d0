//! An output file that appears whole or not at all.
//!
//! It is written without a name, so that no error, signal or crash can leave a part of it behind.

use std::ffi::CString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

pub type Writer = Arc<File>;

pub struct Destination {
    name: String,
    file: Writer,
    /// The name that the file gets at the end. Pipes and devices are written as they are.
    path: Option<PathBuf>,
    replaces_input: bool,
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
        Ok(Self { name, file: Arc::new(file), path, replaces_input: false })
    }

    /// If the file replaces one of `inputs`, it will reach the disk first, so that a power cut cannot take both.
    pub fn guard<'a>(&mut self, inputs: impl IntoIterator<Item = &'a Path>) {
        self.replaces_input =
            inputs.into_iter().flat_map(fs::canonicalize).any(|input| Some(input) == self.path);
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
        if self.replaces_input {
            self.file.sync_data().with_context(|| self.failure())?;
        }
        without_interrupts(|| give_name(&self.file, path)).with_context(|| self.failure())
    }
}

fn open_path(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let (path, replaced) = match fs::metadata(path) {
        Ok(facts) => {
            // Also for a file that will be replaced: one that may not be written must stay.
            let existing = File::options().append(true).open(path)?;
            if !facts.is_file() || path.starts_with("/dev/fd") {
                return Ok((existing, None));
            }
            (fs::canonicalize(path)?, Some(facts))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(target) => return open_path(&folder_of(path).join(target)),
            Err(_) => (std::path::absolute(path)?, None),
        },
        Err(error) => return Err(error),
    };
    let file = tempfile::tempfile_in(folder_of(&path))?;
    match replaced {
        Some(facts) => give_access(&file, &facts)?,
        None => file.set_permissions(usual_permissions())?,
    }
    Ok((file, Some(path)))
}

/// Gives `file` the owner, group and mode of another, as far as this user may.
fn give_access(file: &File, like: &Metadata) -> io::Result<()> {
    const GROUP_RIGHTS: u32 = 0o070;
    let has_group =
        fchown(file, Some(like.uid()), Some(like.gid())).or_else(|_| fchown(file, None, Some(like.gid())));
    // One group's rights must not pass to another, which gets those of everyone else.
    let for_all = like.mode() & !GROUP_RIGHTS | like.mode() << 3 & GROUP_RIGHTS;
    file.set_permissions(Permissions::from_mode(if has_group.is_ok() { like.mode() } else { for_all }))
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
    give_access(copy.as_file(), &file.metadata()?)?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    // A network file system may report a failed write only now.
    copy.as_file().sync_data()?;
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

/// Ignores the signals that ask to stop, for as long as the file has its temporary name.
fn without_interrupts<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: ignoring a signal installs no code.
    let ignore = |signal| (signal, unsafe { libc::signal(signal, libc::SIG_IGN) });
    let before = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].map(ignore);
    let result = work();
    for (signal, disposition) in before {
        // SAFETY: this is the disposition that the process had.
        unsafe { libc::signal(signal, disposition) };
    }
    result
}
