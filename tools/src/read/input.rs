//! Where a file's bytes come from: a regular file, which can be read again, or a pipe.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;

use super::encoding::to_utf8;
use crate::format::Compression;

pub type Reader = Box<dyn Read + Send>;

#[derive(Clone)]
pub struct InputFile {
    pub name: String,
    file: Arc<File>,
    /// The size of a regular file.
    pub size: Option<u64>,
}

impl InputFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = match path == Path::new("-") {
            true => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
            false => (path.display().to_string(), File::open(path)),
        };
        let mut file = file.with_context(|| format!("cannot open {name}"))?;
        let metadata = file.metadata().with_context(|| format!("cannot open {name}"))?;
        ensure!(!metadata.is_dir(), "{name} is a folder, not a file");
        // A shell may have read the first lines of the file that it gives as standard input.
        let whole = metadata.is_file() && file.stream_position()? == 0;
        Ok(Self { name, file: Arc::new(file), size: whole.then_some(metadata.len()) })
    }

    /// Copies a pipe to a temporary file, for formats that are not read in one pass.
    /// `taken` is what was read from it already.
    pub fn into_regular(self, taken: &[u8]) -> Result<Self> {
        if self.size.is_some() {
            return Ok(self);
        }
        let copy = || {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut taken.chain(&*self.file), &mut file).map(|size| (file, size))
        };
        let (file, size) = copy()
            .with_context(|| format!("cannot copy {} to {}", self.name, std::env::temp_dir().display()))?;
        Ok(Self { name: self.name, file: Arc::new(file), size: Some(size) })
    }

    /// A reader of a regular file with a position of its own.
    pub fn at(&self, position: u64) -> Cursor {
        Cursor { file: self.file.clone(), position }
    }

    /// A regular file from its start, or a pipe from where it stands.
    pub fn bytes(&self) -> Reader {
        if self.size.is_some() { Box::new(self.at(0)) } else { Box::new(self.file.clone()) }
    }

    /// As `bytes`, but decompressed and as UTF-8 without a byte order mark.
    pub fn text(&self, compression: Compression, encoding: Option<&'static Encoding>) -> Result<Reader> {
        let decompressed: Reader = match compression {
            Compression::None => self.bytes(),
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(self.bytes())),
            Compression::Zstd => Box::new(zstd::Decoder::new(self.bytes())?),
        };
        to_utf8(decompressed, encoding).with_context(|| format!("cannot read {}", self.name))
    }
}

pub struct Cursor {
    file: Arc<File>,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let position = match to {
            io::SeekFrom::Start(position) => Some(position),
            io::SeekFrom::Current(step) => self.position.checked_add_signed(step),
            io::SeekFrom::End(step) => self.file.metadata()?.len().checked_add_signed(step),
        };
        self.position = position.ok_or_else(|| io::Error::other("the file is cut short"))?;
        Ok(self.position)
    }
}
