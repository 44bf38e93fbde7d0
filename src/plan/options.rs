//! Everything that a caller can say about a join.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};

use super::JoinKind;
#[cfg(feature = "serde")]
use super::option_values;
use crate::{Error, Kernel, MemoryPool, Result, Side};

/// What to join on, what to return, and with which resources. `None` leaves the choice to Keyweld.
///
/// ```
/// # use keyweld::{JoinKind, Options};
/// let options = Options { how: JoinKind::Left, threads: Some(4), ..Options::on(["id"]) };
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct Options {
    /// Key columns with the same name on both sides. Each appears once in the output.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::list"))]
    pub on: Vec<String>,
    /// The left key columns, when the names differ or both columns should be kept.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::list"))]
    pub left_on: Vec<String>,
    /// The right key columns, one for each of `left_on`.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::list"))]
    pub right_on: Vec<String>,
    /// The join kind.
    pub how: JoinKind,
    /// Makes a `mark` join's mark the two-valued `EXISTS`.
    pub exists: bool,
    /// An extra `ON` condition in SQL: a pair matches only where it is true.
    pub condition: Option<String>,
    /// A `WHERE` in SQL on the joined rows.
    pub filter: Option<String>,
    /// The output columns by name. Empty gives only row counts; `None` gives all.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::optional_list"))]
    pub select: Option<Vec<String>>,
    /// Whether NULL matches NULL: one value for all keys, or one for each.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::list"))]
    pub nulls_equal: Vec<bool>,
    /// Added to a right column's name until it is unique.
    pub suffix: String,
    /// Keeps the left order, and the right order among one left row's matches.
    pub ordered: bool,
    /// Lets an `ordered` join build the left side, and sort its output back into order.
    pub reorder: bool,
    /// Adds the `UInt64` columns `left_row` and `right_row`: each row's number in its input.
    pub row_numbers: bool,
    /// Fills [`Stats::left_rows_matched`](crate::Stats) also where the join would not know it.
    pub count_matches: bool,
    /// The side that goes into the hash table. `None` (`"auto"`) takes the smaller.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::side_or_auto"))]
    pub build: Option<Side>,
    /// The most threads at work at once. Default: the CPUs that the process may use.
    pub threads: Option<usize>,
    /// The most rows in an output batch.
    pub batch_rows: Option<usize>,
    /// The most bytes of memory. Joins without a limit share one process-wide budget.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::size"))]
    pub memory_limit: Option<u64>,
    /// Whether a join that does not fit goes to disk, rather than fail.
    pub spill: bool,
    /// The folder for spill files.
    pub spill_dir: Option<PathBuf>,
    /// The most bytes in spill files at once.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "option_values::size"))]
    pub disk_limit: Option<u64>,
    /// How often a spilled partition may be split again before it is joined in chunks.
    pub max_spill_rounds: Option<usize>,
    /// The instruction set. Default: the best that the CPU has.
    pub kernel: Option<Kernel>,
    /// The hash table's partitions, a power of two. Default: enough for each to fit in cache.
    pub partitions: Option<usize>,
    /// How many rows ahead a lookup prefetches. 0 turns prefetching off.
    pub prefetch: Option<usize>,
    /// The most output batches that wait for the reader.
    pub queue_depth: Option<usize>,
    /// The hash seed. Default: random for each join.
    pub seed: Option<u64>,
    /// A settings file, which fills in the resource options that are not set here.
    pub settings: Option<PathBuf>,
    /// A host's own condition. A pair must pass both this and `condition`.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub callback: Option<Arc<dyn PairCondition>>,
    /// A host's own pool to reserve memory from, in place of the process-wide budget.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub memory_pool: Option<Arc<dyn MemoryPool>>,
    #[cfg(feature = "stress")]
    #[doc(hidden)]
    pub stress: crate::Stress,
}

/// A host's condition over candidate pairs. It is called from many threads at once.
pub trait PairCondition: Debug + Send + Sync {
    /// The columns of `side` that [`test`](Self::test) wants to see.
    fn columns(&self, side: Side) -> Vec<String>;

    /// Row `i` of `left` and row `i` of `right` are one pair. It matches only where the result is true.
    fn test(&self, left: &RecordBatch, right: &RecordBatch) -> Result<BooleanArray>;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            on: Vec::new(),
            left_on: Vec::new(),
            right_on: Vec::new(),
            how: JoinKind::Inner,
            exists: false,
            condition: None,
            filter: None,
            select: None,
            nulls_equal: Vec::new(),
            suffix: "_right".into(),
            ordered: false,
            reorder: false,
            row_numbers: false,
            count_matches: false,
            build: None,
            threads: None,
            batch_rows: None,
            memory_limit: None,
            spill: true,
            spill_dir: None,
            disk_limit: None,
            max_spill_rounds: None,
            kernel: None,
            partitions: None,
            prefetch: None,
            queue_depth: None,
            seed: None,
            settings: None,
            callback: None,
            memory_pool: None,
            #[cfg(feature = "stress")]
            stress: Default::default(),
        }
    }
}

impl Options {
    /// An inner join on columns that have the same names on both sides.
    pub fn on(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { on: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// These options of a probe, completed from those that its reusable table was built with.
    pub(crate) fn for_table(&self, table: &Self) -> Result<Self> {
        if self.build == Some(Side::Left) {
            return Err(Error::invalid("a reusable table is the right side, so build cannot be \"left\""));
        }
        let mut options = Self {
            build: Some(Side::Right),
            #[cfg(feature = "stress")]
            stress: table.stress,
            ..self.clone()
        };
        let keys = if table.on.is_empty() { &table.right_on } else { &table.on };
        match (options.on.is_empty() && options.right_on.is_empty(), options.left_on.is_empty()) {
            (true, true) => options.on.clone_from(keys),
            (true, false) => options.right_on.clone_from(keys),
            (false, _) => {}
        }
        if options.nulls_equal.is_empty() {
            options.nulls_equal.clone_from(&table.nulls_equal);
        }
        options.spill &= table.spill;
        options.load_settings()?;
        let mut table = table.clone();
        table.load_settings()?;
        super::Settings::of(&table).fill(&mut options);
        Ok(options)
    }

    /// Moves the values of the settings file, if there is one, into the options that are not set.
    pub(super) fn load_settings(&mut self) -> Result<()> {
        match self.settings.take() {
            None => Ok(()),
            #[cfg(feature = "settings")]
            Some(path) => super::Settings::load(&path).map(|settings| settings.fill(self)),
            #[cfg(not(feature = "settings"))]
            Some(_) => Err(Error::missing_feature("settings", "settings")),
        }
    }

    /// Sets one option by its name, for bindings to other languages.
    ///
    /// A list may be given as its one item, a size as text such as `"256MiB"`, and `null` gives the default.
    #[cfg(feature = "serde")]
    pub fn set(&mut self, name: &str, value: serde_json::Value) -> Result<()> {
        let refuse = |cause: serde_json::Error| Error::invalid(format!("option {name}: {cause}"));
        let mut all = serde_json::to_value(&*self).map_err(refuse)?;
        let all_by_name = all.as_object_mut().expect("a struct is an object");
        if all_by_name.remove(name).is_none() {
            let hint = crate::names::suggest(name, all_by_name.keys().map(String::as_str));
            return Err(Error::invalid(format!("there is no option {name:?}{hint}")));
        }
        if !value.is_null() {
            all_by_name.insert(name.into(), value);
        }
        let changed = serde_json::from_value(all).map_err(refuse)?;
        *self = Self { callback: self.callback.take(), memory_pool: self.memory_pool.take(), ..changed };
        Ok(())
    }
}
