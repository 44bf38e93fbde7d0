//! A checked join, with every name resolved.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::categories::Categories;
use super::{Condition, Policy, RowPredicate};
use crate::array::batches::{Morsel, assemble, byte_size, rebuild};
use crate::array::max_row_size;
use crate::key::KeyTypes;
use crate::memory::oom::{self, LargeRows};
use crate::side::Both;
use crate::{Error, ErrorKind, Result, Side, types};

/// The columns of one input that the join needs.
#[derive(Debug)]
pub(crate) struct Projection {
    pub side: Side,
    pub input: SchemaRef,
    /// Their indices in the input.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    /// `schema`, followed by the row's number in the input.
    pub numbered: SchemaRef,
    /// The columns that are ordered dictionaries.
    ordered: BTreeMap<usize, Categories>,
    large_rows: LargeRows,
}

impl Projection {
    pub(super) fn new(side: Side, input: SchemaRef, columns: Vec<usize>) -> Self {
        let fields: Vec<FieldRef> = columns.iter().map(|&column| input.fields()[column].clone()).collect();
        let numbered = fields.iter().cloned().chain([Arc::new(number_field(side))]).collect::<Vec<_>>();
        let ordered = (0..fields.len()).filter(|&column| fields[column].dict_is_ordered() == Some(true));
        let ordered = ordered.map(|column| (column, Categories::default())).collect();
        Self {
            ordered,
            large_rows: LargeRows::default(),
            side,
            input,
            columns,
            schema: Schema::new(fields).into(),
            numbered: Schema::new(numbered).into(),
        }
    }

    /// The needed columns of an input batch, once it is known to have the input's types.
    pub fn project(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let refuse = |cause: String| {
            Error::new(
                ErrorKind::Input,
                format!("a batch of the {} input does not match its schema: {cause}", self.side),
            )
        };
        let (columns, expected) = (batch.num_columns(), self.input.fields().len());
        if columns != expected {
            return Err(refuse(format!("it has {columns} columns, not {expected}")));
        }
        let columns: Vec<ArrayRef> =
            self.columns.iter().map(|&column| batch.column(column).clone()).collect();
        let mut pairs = columns.iter().zip(self.schema.fields());
        if let Some((array, field)) = pairs.find(|(array, field)| array.data_type() != field.data_type()) {
            return Err(refuse(format!(
                "column {:?} is {}, not {}",
                field.name(),
                array.data_type(),
                field.data_type()
            )));
        }
        if oom::is_installed() {
            self.large_rows
                .add(columns.iter().map(|column| max_row_size(column, LargeRows::MIN_BYTES)).sum())?;
        }
        self.ordered.iter().try_for_each(|(column, categories)| categories.note(&columns[*column]))?;
        assemble(&self.schema, columns, batch.num_rows()).map_err(|cause| refuse(cause.to_string()))
    }

    /// Whether keeping `projected` may keep much more of `whole` alive: columns often share one allocation.
    pub fn pins_more(whole: &RecordBatch, projected: &RecordBatch) -> bool {
        projected.num_columns() < whole.num_columns() && byte_size(whole) > byte_size(projected) * 5 / 4
    }

    /// The morsel with its rows' numbers as a last column, unless it has them already.
    pub fn with_row_numbers(&self, morsel: Morsel) -> Result<Morsel> {
        let Morsel { batch, first_row } = morsel;
        let (_, mut columns, rows) = batch.into_parts();
        if columns.len() == self.columns.len() {
            columns.push(Arc::new(UInt64Array::from_iter_values(
                (0..rows as u64).map(|row| first_row.wrapping_add(row)),
            )));
        }
        Ok(Morsel { batch: assemble(&self.numbered, columns, rows)?, first_row })
    }
}

pub(super) fn number_field(side: Side) -> Field {
    Field::new(format!("{side}_row"), DataType::UInt64, false)
}

/// One column of joined rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ColumnRef {
    /// A column of that side's projection. The one after the last is the row's number.
    Column(Side, usize),
    /// Whether the left row matched.
    Mark,
}

/// The columns that joined rows have on their way to the output, or to the condition.
#[derive(Debug)]
pub(crate) struct JoinedColumns {
    pub columns: Vec<ColumnRef>,
    pub schema: SchemaRef,
}

impl JoinedColumns {
    pub fn columns_of(&self, side: Side) -> impl Iterator<Item = usize> + '_ {
        self.columns.iter().filter_map(move |column| match *column {
            ColumnRef::Column(of, column) if of == side => Some(column),
            _ => None,
        })
    }

    pub fn place_of(&self, column: ColumnRef) -> Option<usize> {
        self.columns.iter().position(|&other| other == column)
    }
}

/// What to match and what to emit, without three-valued logic. It names no build side, so the sides of a
/// spilled partition can be swapped.
#[derive(Clone, Debug)]
pub(crate) struct JoinSpec {
    /// The columns of each side. Its batches lack the last, the rows' numbers, unless something needs it.
    pub schemas: Both<SchemaRef>,
    pub keys: Both<Vec<usize>>,
    pub nulls_equal: Vec<bool>,
    pub policy: Policy,
    pub condition: Option<Condition>,
    pub output: Arc<JoinedColumns>,
}

impl JoinSpec {
    pub fn key_fields(&self, side: Side) -> impl Iterator<Item = &Field> {
        self.keys[side].iter().map(move |&key| self.schemas[side].field(key))
    }

    /// How a table of `build` compares the keys.
    pub fn key_types(&self, build: Side) -> Result<KeyTypes> {
        let pairs = self.key_fields(build).zip(self.key_fields(build.other()));
        let types =
            pairs.map(|(built, probing)| types::key_type(built, Some(probing))).collect::<Result<_>>()?;
        Ok(KeyTypes { types, nulls_equal: self.nulls_equal.clone() })
    }

    /// The columns of `side` that the output or the condition reads.
    pub fn fetched(&self, side: Side) -> Vec<usize> {
        let tested = self.condition.iter().flat_map(|condition| condition.columns.columns_of(side));
        let mut columns: Vec<usize> =
            self.output.columns_of(side).filter(|_| self.policy.pairs).chain(tested).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    pub fn with_policy(&self, policy: Policy) -> Arc<Self> {
        Arc::new(Self { policy, ..self.clone() })
    }
}

/// For each of the columns `keys` of `batch`, the NULLs that make a comparison unknown.
pub(crate) fn null_keys(
    batch: &RecordBatch,
    keys: &[usize],
    nulls_equal: &[bool],
) -> Vec<Option<NullBuffer>> {
    let nulls = |key: usize| batch.column(key).logical_nulls().filter(|nulls| nulls.null_count() > 0);
    keys.iter().zip(nulls_equal).map(|(&key, &equal)| if equal { None } else { nulls(key) }).collect()
}

/// What a left row without a match means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NullLogic {
    /// False.
    TwoValued,
    /// Unknown if its one key is NULL, or any right key is.
    OneKey,
    /// Unknown if some right row passes the condition and differs in no key that both have.
    General,
}

/// How a column of the output, or of the filter, is made from joined rows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OutputColumn {
    /// The joined column with this index.
    Joined(usize),
    /// The key of a `full` join: whichever of the two is present, in this type.
    Either(Both<usize>, DataType),
}

#[derive(Debug)]
pub(crate) struct JoinPlan {
    pub projection: Both<Arc<Projection>>,
    pub spec: Arc<JoinSpec>,
    /// For an `ordered` join: `spec`, with the numbers of each side that it shows as last columns.
    pub sorted_spec: Option<Arc<JoinSpec>>,
    pub null_logic: NullLogic,
    pub filter: Option<(Arc<dyn RowPredicate>, Vec<OutputColumn>)>,
    pub output_columns: Vec<OutputColumn>,
    pub schema: SchemaRef,
}

impl JoinPlan {
    /// The spec to run. Rows are sorted when they cannot come out in order by themselves.
    pub fn spec_for(&self, build: Side, has_spilled: bool) -> &Arc<JoinSpec> {
        let must_sort = has_spilled || build == Side::Left || self.null_logic == NullLogic::General;
        self.sorted_spec.as_ref().filter(|_| must_sort).unwrap_or(&self.spec)
    }

    /// The most columns in any of its batches.
    pub fn max_columns(&self) -> usize {
        let inputs = Side::BOTH.map(|side| self.projection[side].columns.len());
        self.spec.output.columns.len().max(inputs[0]).max(inputs[1])
    }

    /// An output batch whose ordered dictionaries are those of the inputs.
    pub fn restore_categories(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if Side::BOTH.into_iter().all(|side| self.projection[side].ordered.is_empty()) {
            return Ok(batch);
        }
        rebuild(&batch, batch.num_rows(), |index| {
            let (OutputColumn::Joined(place) | OutputColumn::Either(Both { left: place, .. }, _)) =
                self.output_columns[index];
            let ColumnRef::Column(side, column) = self.spec.output.columns[place] else {
                return Ok(batch.column(index).clone());
            };
            match self.projection[side].ordered.get(&column) {
                Some(categories) => categories.restore(batch.column(index)),
                None => Ok(batch.column(index).clone()),
            }
        })
    }

    /// Whether `spec` reads the row numbers of `side`.
    pub fn needs_row_numbers(&self, spec: &JoinSpec, side: Side) -> bool {
        spec.output.place_of(ColumnRef::Column(side, self.projection[side].columns.len())).is_some()
    }
}
