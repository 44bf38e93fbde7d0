//! A bound part of an expression, and the rows that it is evaluated on.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, Datum, UInt32Array, new_empty_array, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;

use super::Resolved;
use super::position::Position;
use crate::types::{self, Class, ParseError};
use crate::{Error, Result, Side};

/// One vector of rows.
pub(super) struct Rows<'a> {
    slots: &'a [ArrayRef],
    pub len: usize,
    /// Rows that an earlier term or branch has decided. Nothing may fail on them, and their results are arbitrary.
    excluded: Option<BooleanBuffer>,
}

impl<'a> Rows<'a> {
    pub fn all(slots: &'a [ArrayRef], len: usize) -> Self {
        Self { slots, len, excluded: None }
    }

    pub fn without(&self, decided: &BooleanBuffer) -> Self {
        let excluded = self.excluded.as_ref().map_or_else(|| decided.clone(), |excluded| excluded | decided);
        Self { excluded: Some(excluded), ..*self }
    }

    /// `array` with NULL in the excluded rows, which kernels that can fail skip.
    pub fn guard(&self, array: ArrayRef) -> Result<ArrayRef> {
        match self.excluded.as_ref().filter(|excluded| excluded.has_true()) {
            Some(excluded) => {
                Ok(arrow_select::nullif::nullif(&array, &BooleanArray::new(excluded.clone(), None))?)
            }
            None => Ok(array),
        }
    }
}

/// A value for each row, or one for all.
#[derive(Clone)]
pub(super) struct Operand {
    pub array: ArrayRef,
    pub is_scalar: bool,
}

impl Operand {
    /// Where the value of `row` is.
    pub fn index(&self, row: usize) -> usize {
        if self.is_scalar { 0 } else { row }
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_scalar)
    }
}

/// Whether a value has a fixed type, or takes that of the other operand.
#[derive(Clone)]
pub(super) enum Typing {
    Typed,
    /// Text from a file, and the column if it is from just one.
    Untyped(Option<(Side, String)>),
    /// A number as it was written.
    Number(String),
    /// A quoted literal, which may be read as a date or the like but not as a number. A `CASE` has several texts.
    Quoted(Vec<String>),
}

type Evaluate = Arc<dyn Fn(&Rows) -> Result<ArrayRef> + Send + Sync>;

#[derive(Clone)]
enum Body {
    Constant(ArrayRef),
    Computed(Evaluate),
}

#[derive(Clone)]
pub(super) struct Node {
    body: Body,
    /// Without dictionary or run-end encoding at top level.
    pub data_type: DataType,
    pub typing: Typing,
    pub position: Position,
    /// A column's name as it was written.
    pub name: Option<Arc<str>>,
    /// The operations in one evaluation. `BETWEEN` and others evaluate an operand twice.
    pub cost: usize,
    pub can_fail: bool,
    /// Whether a decimal column or `CAST` went into it. A decimal such as `count * 1.5` may meet a float.
    pub is_declared_decimal: bool,
}

impl Node {
    fn leaf(body: Body, data_type: DataType, position: &Position) -> Self {
        Self {
            body,
            data_type,
            typing: Typing::Typed,
            position: position.clone(),
            name: None,
            cost: 0,
            can_fail: false,
            is_declared_decimal: false,
        }
    }

    /// `value` has one row.
    pub fn constant(value: ArrayRef, position: &Position) -> Self {
        Self::leaf(Body::Constant(value.clone()), value.data_type().clone(), position)
    }

    pub fn null(data_type: &DataType, position: &Position) -> Self {
        Self::constant(new_null_array(data_type, 1), position)
    }

    pub fn column(Resolved { slot, field, side }: Resolved, name: &str, position: &Position) -> Result<Self> {
        let is_encoded = types::decoded(field.data_type()) != field.data_type();
        let data_type = match is_encoded {
            true => types::decode(&new_empty_array(field.data_type()))?.data_type().clone(),
            false => field.data_type().clone(),
        };
        let body = Body::Computed(Arc::new(move |rows| types::decode(&rows.slots[slot])));
        let typing = match types::is_untyped(&field) {
            true => Typing::Untyped(Some((side, field.name().clone()))),
            false => Typing::Typed,
        };
        let is_declared_decimal = Class::of(&data_type) == Class::Decimal;
        Ok(Self {
            typing,
            name: Some(name.into()),
            is_declared_decimal,
            ..Self::leaf(body, data_type, position)
        })
    }

    /// An operation on `inputs` that cannot fail. On constants it is done now.
    pub fn computed(
        inputs: &[&Self],
        data_type: DataType,
        evaluate: impl Fn(&Rows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::folded(inputs, data_type, Arc::new(evaluate))
    }

    fn folded(inputs: &[&Self], data_type: DataType, evaluate: Evaluate) -> Self {
        let position = &inputs[0].position;
        let is_declared_decimal =
            Class::of(&data_type) == Class::Decimal && inputs.iter().any(|input| input.is_declared_decimal);
        // A constant that fails is left for later, since a guard may keep every row from it.
        if inputs.iter().all(|input| input.value().is_some())
            && let Ok(value) = evaluate(&Rows::all(&[], 1))
        {
            return Self { is_declared_decimal, ..Self::constant(value, position) };
        }
        Self {
            cost: inputs.iter().fold(1, |cost: usize, input| cost.saturating_add(input.cost)),
            can_fail: inputs.iter().any(|input| input.can_fail),
            is_declared_decimal,
            ..Self::leaf(Body::Computed(evaluate), data_type, position)
        }
    }

    /// Says that the operation can fail on a row, so that guards are worked out for it.
    pub fn fallible(self) -> Self {
        Self { can_fail: self.value().is_none(), ..self }
    }

    /// A change of each value that can fail. It sees excluded rows as NULL.
    pub fn try_map(
        &self,
        data_type: DataType,
        change: impl Fn(&ArrayRef, &Self) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let input = self.clone();
        Self::computed(&[self], data_type, move |rows| change(&rows.guard(input.array(rows)?)?, &input))
            .fallible()
    }

    /// The result of a `CAST` or a typed literal.
    pub fn declared(self) -> Self {
        Self { is_declared_decimal: self.class() == Class::Decimal, ..self }
    }

    pub fn with_typing(self, typing: Typing) -> Self {
        Self { typing, ..self }
    }

    pub fn class(&self) -> Class {
        Class::of(&self.data_type)
    }

    pub fn is_untyped(&self) -> bool {
        matches!(self.typing, Typing::Untyped(_))
    }

    /// A constant's one row.
    pub fn value(&self) -> Option<&ArrayRef> {
        match &self.body {
            Body::Constant(value) => Some(value),
            Body::Computed(_) => None,
        }
    }

    pub fn array(&self, rows: &Rows) -> Result<ArrayRef> {
        match &self.body {
            Body::Computed(evaluate) => evaluate(rows),
            Body::Constant(value) if rows.len == 1 => Ok(value.clone()),
            Body::Constant(value) => types::gather(value, &UInt32Array::from(vec![0; rows.len])),
        }
    }

    pub fn operand(&self, rows: &Rows) -> Result<Operand> {
        match &self.body {
            Body::Computed(evaluate) => Ok(Operand { array: evaluate(rows)?, is_scalar: false }),
            Body::Constant(value) => Ok(Operand { array: value.clone(), is_scalar: true }),
        }
    }

    /// For messages.
    pub fn description(&self) -> String {
        let kind = if self.is_untyped() { "untyped text".into() } else { self.data_type.to_string() };
        self.name.as_ref().map_or(kind.clone(), |name| format!("{name} ({kind})"))
    }

    /// The error for a value of this node that does not parse.
    pub fn unparsed(&self, unparsed: ParseError) -> Error {
        match &self.typing {
            Typing::Untyped(Some((side, column))) => unparsed.in_column(*side, column),
            _ => self.position.data(unparsed.cause()),
        }
    }
}
