//! The settings file: resource options in TOML, as `keyweld tune` writes them.

use std::path::{Path, PathBuf};

use super::Options;
#[cfg(feature = "serde")]
use super::option_values;
use crate::{Error, Kernel, Result};

const FORMAT_VERSION: i64 = 1;

/// The options that a settings file can hold. None of them changes which rows a join returns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
#[expect(missing_docs, reason = "each field is the option of the same name")]
pub struct Settings {
    pub threads: Option<usize>,
    pub batch_rows: Option<usize>,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::size"))]
    pub memory_limit: Option<u64>,
    pub spill_dir: Option<PathBuf>,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::size"))]
    pub disk_limit: Option<u64>,
    pub max_spill_rounds: Option<usize>,
    pub kernel: Option<Kernel>,
    pub partitions: Option<usize>,
    pub prefetch: Option<usize>,
    pub queue_depth: Option<usize>,
    pub seed: Option<u64>,
}

#[cfg(feature = "settings")]
impl Settings {
    /// Reads a settings file.
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|cause| Error::invalid(cause.to_string()));
        text.and_then(|text| Self::from_toml(&text))
            .map_err(|cause| Error::invalid(format!("settings file {}: {cause}", path.display())))
    }

    /// Parses the text of a settings file.
    pub fn from_toml(text: &str) -> Result<Self> {
        let refuse = |cause: toml::de::Error| Error::invalid(cause.to_string().trim_end());
        let mut table: toml::Table = text.parse().map_err(refuse)?;
        match table.remove("version") {
            Some(toml::Value::Integer(FORMAT_VERSION)) => table.try_into().map_err(refuse),
            Some(other) => Err(Error::invalid(format!(
                "it has format version {other}, and this Keyweld reads version {FORMAT_VERSION}"
            ))),
            None => Err(Error::invalid(format!("it lacks the line `version = {FORMAT_VERSION}`"))),
        }
    }

    /// The text of a settings file that holds these values.
    pub fn to_toml(&self) -> Result<String> {
        let values = toml::to_string(self).map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(format!("version = {FORMAT_VERSION}\n{values}"))
    }
}

macro_rules! shared_with_options {
    ($($name:ident),*) => {
        impl Settings {
            /// The values that `options` has.
            pub fn of(options: &Options) -> Self {
                Self { $($name: options.$name.clone()),* }
            }

            /// Sets those of `options` that have no value yet.
            pub fn fill(self, options: &mut Options) {
                $(options.$name = options.$name.take().or(self.$name);)*
            }
        }
    };
}

shared_with_options! {
    threads, batch_rows, memory_limit, spill_dir, disk_limit, max_spill_rounds, kernel, partitions, prefetch,
    queue_depth, seed
}
