//! File formats, by name and by extension.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};

/// How rows are laid out in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileLayout {
    Csv,
    Tsv,
    JsonLines,
    Parquet,
    ArrowFile,
    ArrowStream,
}

/// Compression of a whole text file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub layout: FileLayout,
    pub compression: Compression,
}

impl FileLayout {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::JsonLines)
    }

    pub fn separator(self) -> u8 {
        if self == Self::Tsv { b'\t' } else { b',' }
    }

    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" | "ipc" => Self::ArrowFile,
            "arrows" => Self::ArrowStream,
            _ => return None,
        })
    }
}

impl Format {
    /// The format that the extensions of `path` name, or `otherwise` if they name none.
    pub fn of(path: &Path, otherwise: Self) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (name, compression) = split_compression(&name);
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        if ["xlsx", "xls", "ods", "zip", "bz2", "xz", "orc", "avro"].contains(&extension) {
            bail!("{}: .{extension} files are not supported; use CSV, Parquet or JSON Lines", path.display());
        }
        match FileLayout::named(extension) {
            None if compression == Compression::None => Ok(otherwise),
            layout => Self::new(layout.unwrap_or(otherwise.layout), compression),
        }
    }

    fn new(layout: FileLayout, compression: Compression) -> Result<Self> {
        if compression != Compression::None && !layout.is_text() {
            bail!("Parquet and Arrow files are compressed inside, and take no .gz or .zst");
        }
        Ok(Self { layout, compression })
    }
}

impl From<FileLayout> for Format {
    fn from(layout: FileLayout) -> Self {
        Self { layout, compression: Compression::None }
    }
}

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.to_lowercase();
        let (layout, compression) = split_compression(&name);
        match FileLayout::named(layout) {
            Some(layout) => Self::new(layout, compression),
            None => {
                bail!("the formats are csv, tsv, jsonl (also with .gz or .zst), parquet, arrow and arrows")
            }
        }
    }
}

fn split_compression(name: &str) -> (&str, Compression) {
    match name.rsplit_once('.') {
        Some((rest, "gz")) => (rest, Compression::Gzip),
        Some((rest, "zst")) => (rest, Compression::Zstd),
        _ => (name, Compression::None),
    }
}
