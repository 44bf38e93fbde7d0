//! An output file that appears whole or not at all.
//!
//! It is written without a name, so that no error, signal or crash can leave a part of it behind.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, linkat};

use super::access;

pub type Writer = Arc<File>;

pub struct OutputFile {
    name: String,
    file: Writer,
    /// The name that the file gets at the end. Pipes and devices are written as they are.
    path: Option<PathBuf>,
    replaces_input: bool,
}

impl OutputFile {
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
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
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
        without_interrupts(|| persist(&self.file, path)).with_context(|| self.failure())
    }
}

fn open_path(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let path = match fs::metadata(path) {
        Ok(metadata) => {
            // Also for a file that will be replaced: one that may not be written must stay.
            let existing = File::options().append(true).open(path)?;
            if !metadata.is_file() || path.starts_with("/dev/fd") {
                return Ok((existing, None));
            }
            fs::canonicalize(path)?
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(target) => return open_path(&folder_of(path).join(target)),
            Err(_) => std::path::absolute(path)?,
        },
        Err(error) => return Err(error),
    };
    // Where this can be linked later, it was created as any new file is: under the umask or the folder's default ACL.
    Ok((tempfile::tempfile_in(folder_of(&path))?, Some(path)))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A link cannot replace a file, so the file gets a free name first, and a rename does the rest.
fn persist(mut file: &File, path: &Path) -> io::Result<()> {
    let replaced = match File::options().append(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    let copy_access = |new: &File| replaced.iter().try_for_each(|old| access::copy(old, new));
    copy_access(file)?;
    let mut names = tempfile::Builder::new();
    names.prefix(".keyweld-");
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    if let Ok(linked) = names.make_in(folder_of(path), link) {
        return Ok(linked.persist(path)?);
    }
    // Only Linux can link a file without a name, and not on every file system.
    let mode = if replaced.is_some() { 0o600 } else { 0o666 };
    let mut copy = names.permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(path))?;
    copy_access(copy.as_file())?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    // A network file system may report a failed write only now.
    copy.as_file().sync_data()?;
    Ok(copy.into_temp_path().persist(path)?)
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
