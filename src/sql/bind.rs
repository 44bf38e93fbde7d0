//! Syntax tree to nodes.

use std::sync::Arc;

use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, UnaryOperator,
};
use sqlparser::tokenizer::Span;

use super::arithmetic::{self, Arithmetic};
use super::compare::{Comparison, compare, not_distinct};
use super::logic::{self, Junction, not, not_if};
use super::node::Node;
use super::place::{Place, Source};
use super::syntax::{DISTINCT_FROM, NOT_DISTINCT_FROM};
use super::{Resolved, cast, choice, like, literal, membership};
use crate::{Result, names};

/// Binding and evaluation recurse once for each level. `AND` and `OR` chains are one level.
const MOST_DEPTH: usize = 200;
/// Operands that are evaluated twice could otherwise double the work at each level.
const MOST_COST: usize = 1_000_000;

type Resolve<'a> = &'a mut dyn FnMut(&[&str], Span) -> Result<Resolved>;

pub(super) fn predicate(expr: &Expr, source: &Arc<Source>, resolve: Resolve) -> Result<Node> {
    Binder { resolve, place: Place::start(source), depth: 0 }.test(expr, Need::Truth)
}

/// What the user of a Boolean tells apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// True from the rest. Then a NULL guards the rest of an `AND`, as false does.
    Truth,
    Value,
}

struct Binder<'a> {
    resolve: Resolve<'a>,
    /// Of the last name or literal. The tree has no places for operators.
    place: Place,
    depth: usize,
}

impl Binder<'_> {
    fn value(&mut self, expr: &Expr) -> Result<Node> {
        self.node(expr, Need::Value)
    }

    fn test(&mut self, expr: &Expr, need: Need) -> Result<Node> {
        logic::boolean(self.node(expr, need)?)
    }

    fn values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Node>> {
        exprs.into_iter().map(|expr| self.value(expr)).collect()
    }

    fn node(&mut self, expr: &Expr, need: Need) -> Result<Node> {
        if self.depth == MOST_DEPTH {
            return Err(self
                .place
                .invalid(format!("at most {MOST_DEPTH} operators may be applied to one another")));
        }
        self.depth += 1;
        let node = match expr {
            Expr::Nested(inner) => self.node(inner, need),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(expr, op, need)
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            other => self.other(other),
        }?;
        self.depth -= 1;
        if node.cost > MOST_COST {
            return Err(node
                .place
                .invalid(format!("this needs more than {MOST_COST} operations for each row")));
        }
        Ok(node)
    }

    #[inline(never)]
    fn chain(&mut self, mut expr: &Expr, joined_by: &BinaryOperator, need: Need) -> Result<Node> {
        let mut terms = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expr
            && op == joined_by
        {
            terms.push(&**right);
            expr = left;
        }
        terms.push(expr);
        let terms = terms.into_iter().rev().map(|term| self.test(term, need)).collect::<Result<_>>()?;
        let junction = match (joined_by, need) {
            (BinaryOperator::Or, _) => Junction::Or,
            (_, Need::Value) => Junction::And,
            (_, Need::Truth) => Junction::AllTrue,
        };
        Ok(logic::join(junction, terms))
    }

    #[inline(never)]
    fn binary(&mut self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Node> {
        let (a, b) = (self.value(left)?, self.value(right)?);
        operator(&a, op, &b)
    }

    #[inline(never)]
    fn other(&mut self, expr: &Expr) -> Result<Node> {
        match expr {
            Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => self.column(parts),
            Expr::Value(value) => {
                self.place = self.place.moved_to(value.span.start);
                literal::plain(&value.value, &self.place)
            }
            Expr::TypedString(typed) => {
                self.place = self.place.moved_to(typed.value.span.start);
                literal::typed(&literal::plain(&typed.value.value, &self.place)?, &typed.data_type)
                    .map(Node::declared)
            }
            Expr::Interval(interval) => literal::interval(&self.value(&interval.value)?, interval),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Ok(not(&self.test(expr, Need::Value)?)),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => arithmetic::negate(&self.value(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Plus, expr } => arithmetic::number(&self.value(expr)?),
            Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::IsUnknown(inner)
            | Expr::IsNotUnknown(inner) => {
                let negated = matches!(expr, Expr::IsNotNull(_) | Expr::IsNotUnknown(_));
                Ok(not_if(negated, logic::is_null(&self.value(inner)?)))
            }
            Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
                let wanted = matches!(expr, Expr::IsTrue(_) | Expr::IsNotTrue(_));
                let negated = matches!(expr, Expr::IsNotTrue(_) | Expr::IsNotFalse(_));
                Ok(not_if(negated, logic::is(wanted, &self.test(inner, Need::Value)?)))
            }
            Expr::Between { expr, negated, low, high } => {
                let nodes = self.values([&**expr, low, high])?;
                let above = compare(&nodes[0], Comparison::GreaterOrEqual, &nodes[1])?;
                let below = compare(&nodes[0], Comparison::LessOrEqual, &nodes[2])?;
                Ok(not_if(*negated, logic::join(Junction::And, vec![above, below])))
            }
            Expr::InList { expr, list, negated } => {
                Ok(not_if(*negated, membership::is_in(&self.value(expr)?, &self.values(list)?)?))
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let nodes = self.values([&**text, pattern])?;
                let escape = escape_char.as_ref().map(|escape| &escape.value);
                Ok(not_if(
                    *negated,
                    like::like(&nodes[0], &nodes[1], escape, matches!(expr, Expr::ILike { .. }))?,
                ))
            }
            Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, .. } => {
                let node = self.value(expr)?;
                cast::cast(&node, &cast::target(data_type, &node)?).map(Node::declared)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Function(function) => self.function(function),
            _ => Err(self.place.invalid("the syntax here or just after is not supported")),
        }
    }

    fn column(&mut self, parts: &[Ident]) -> Result<Node> {
        self.place = self.place.moved_to(parts[0].span.start);
        let names: Vec<&str> = parts.iter().map(|part| part.value.as_str()).collect();
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let resolved = (self.resolve)(&names, span).map_err(|error| self.place.invalid(error))?;
        let written: Vec<String> = parts.iter().map(Ident::to_string).collect();
        Node::column(resolved, &written.join("."), &self.place)
    }

    fn case(&mut self, operand: Option<&Expr>, cases: &[CaseWhen], otherwise: Option<&Expr>) -> Result<Node> {
        let operand = operand.map(|operand| self.value(operand)).transpose()?;
        let (mut tests, mut results) = (Vec::new(), Vec::new());
        for CaseWhen { condition, result } in cases {
            tests.push(match &operand {
                Some(operand) => compare(operand, Comparison::Equal, &self.value(condition)?)?,
                None => self.test(condition, Need::Truth)?,
            });
            results.push(self.value(result)?);
        }
        results.extend(self.values(otherwise)?);
        choice::case(tests, &results)
    }

    fn function(&mut self, function: &Function) -> Result<Node> {
        if let Some(name) = function.name.0.first().and_then(|part| part.as_ident()) {
            self.place = self.place.moved_to(name.span.start);
        }
        let (name, place) = (function.name.to_string().to_uppercase(), self.place.clone());
        let known = ["COALESCE", "NULLIF", "ABS"];
        if !known.contains(&name.as_str()) {
            return Err(place.invalid(format!("there is no function {name}{}", names::suggest(&name, known))));
        }
        let misused = || place.invalid(format!("{name} does not take these arguments"));
        let FunctionArguments::List(list) = &function.args else { return Err(misused()) };
        let plain = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) if list.duplicate_treatment.is_none() => {
                Some(expr)
            }
            _ => None,
        });
        let arguments = self.values(plain.collect::<Option<Vec<_>>>().ok_or_else(misused)?)?;
        match (name.as_str(), arguments.as_slice()) {
            ("COALESCE", [_, ..]) => choice::coalesce(&arguments),
            ("NULLIF", [a, b]) => {
                let differs = not(&logic::is(true, &compare(a, Comparison::Equal, b)?));
                choice::case(vec![differs], std::slice::from_ref(a))
            }
            ("ABS", [a]) => arithmetic::absolute(a),
            _ => Err(misused()),
        }
    }
}

#[inline(never)]
fn operator(a: &Node, op: &BinaryOperator, b: &Node) -> Result<Node> {
    match op {
        BinaryOperator::Eq => compare(a, Comparison::Equal, b),
        BinaryOperator::NotEq => compare(a, Comparison::NotEqual, b),
        BinaryOperator::Lt => compare(a, Comparison::Less, b),
        BinaryOperator::LtEq => compare(a, Comparison::LessOrEqual, b),
        BinaryOperator::Gt => compare(a, Comparison::Greater, b),
        BinaryOperator::GtEq => compare(a, Comparison::GreaterOrEqual, b),
        BinaryOperator::Custom(name) if name == DISTINCT_FROM => Ok(not(&not_distinct(a, b)?)),
        BinaryOperator::Custom(name) if name == NOT_DISTINCT_FROM => not_distinct(a, b),
        BinaryOperator::Plus => arithmetic::apply(a, Arithmetic::Add, b),
        BinaryOperator::Minus => arithmetic::apply(a, Arithmetic::Subtract, b),
        BinaryOperator::Multiply => arithmetic::apply(a, Arithmetic::Multiply, b),
        BinaryOperator::Divide => arithmetic::apply(a, Arithmetic::Divide, b),
        BinaryOperator::Modulo => arithmetic::apply(a, Arithmetic::Remainder, b),
        other => Err(a.place.invalid(format!("the operator {other} is not supported"))),
    }
}
