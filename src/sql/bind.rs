//! Syntax tree to nodes.

use std::sync::Arc;

use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, UnaryOperator,
};

use super::arithmetic::{self, Arithmetic};
use super::compare::{Compare, Comparison, compare, compare_as_keys, not_distinct};
use super::logic::{self, Connective, not, not_if};
use super::node::Node;
use super::position::{Expression, Position};
use super::syntax::{self, DISTINCT_FROM, NOT_DISTINCT_FROM};
use super::{Resolved, cast, choice, like, literal, membership};
use crate::{Result, names};

/// Binding and evaluation recurse once for each level. `AND` and `OR` chains are one level.
const MAX_DEPTH: usize = 200;
/// Operands that are evaluated twice could otherwise double the work at each level.
const MAX_COST: usize = 1_000_000;
const UNSUPPORTED: &str = "the syntax here or just after is not supported";

type Resolve<'a> = &'a mut dyn FnMut(&[&str]) -> Result<Resolved>;

pub(super) fn predicate(expr: &Expr, source: &Arc<Expression>, resolve: Resolve) -> Result<Node> {
    ExprBinder { resolve, position: Position::start(source), depth: 0 }.test(expr, Usage::Filter)
}

/// How the result of a Boolean is used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Usage {
    /// As `When`, and being true can only keep a row: nothing but `AND` and `OR` stands above it.
    Filter,
    /// Only true is told from the rest. Then a NULL guards the rest of an `AND`, as false does.
    When,
    Value,
}

impl Usage {
    /// Anywhere but in a filter, an equality may be negated and so be another spelling of `<>`.
    fn equality(self) -> Compare {
        if self == Self::Filter { compare_as_keys } else { compare }
    }
}

struct ExprBinder<'a> {
    resolve: Resolve<'a>,
    /// Of the last name or literal. The tree has no positions for operators.
    position: Position,
    depth: usize,
}

impl ExprBinder<'_> {
    fn value(&mut self, expr: &Expr) -> Result<Node> {
        self.node(expr, Usage::Value)
    }

    fn test(&mut self, expr: &Expr, usage: Usage) -> Result<Node> {
        logic::boolean(self.node(expr, usage)?)
    }

    fn values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Node>> {
        exprs.into_iter().map(|expr| self.value(expr)).collect()
    }

    fn node(&mut self, expr: &Expr, usage: Usage) -> Result<Node> {
        if self.depth == MAX_DEPTH {
            return Err(self
                .position
                .invalid(format!("at most {MAX_DEPTH} operators may be applied to one another")));
        }
        self.depth += 1;
        let node = match expr {
            Expr::Nested(inner) => self.node(inner, usage),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(expr, op, usage)
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right, usage),
            other => self.other(other, usage),
        }?;
        self.depth -= 1;
        if node.cost > MAX_COST {
            return Err(node
                .position
                .invalid(format!("this needs more than {MAX_COST} operations for each row")));
        }
        Ok(node)
    }

    #[inline(never)]
    fn chain(&mut self, mut expr: &Expr, joined_by: &BinaryOperator, usage: Usage) -> Result<Node> {
        let mut terms = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expr
            && op == joined_by
        {
            terms.push(&**right);
            expr = left;
        }
        terms.push(expr);
        let terms = terms.into_iter().rev().map(|term| self.test(term, usage)).collect::<Result<_>>()?;
        let connective = match (joined_by, usage) {
            (BinaryOperator::Or, _) => Connective::Or,
            (_, Usage::Value) => Connective::And,
            (_, Usage::Filter | Usage::When) => Connective::AllTrue,
        };
        Ok(logic::join(connective, terms))
    }

    #[inline(never)]
    fn binary(&mut self, left: &Expr, op: &BinaryOperator, right: &Expr, usage: Usage) -> Result<Node> {
        let (a, b) = (self.value(left)?, self.value(right)?);
        operator(&a, op, &b, usage)
    }

    #[inline(never)]
    fn other(&mut self, expr: &Expr, usage: Usage) -> Result<Node> {
        match expr {
            _ if syntax::operands(expr).is_none() => Err(self.position.invalid(UNSUPPORTED)),
            Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => self.column(parts),
            Expr::Value(value) => {
                self.position = self.position.moved_to(value.span.start);
                literal::plain(&value.value, &self.position)
            }
            Expr::TypedString(typed) => {
                self.position = self.position.moved_to(typed.value.span.start);
                literal::typed(&literal::plain(&typed.value.value, &self.position)?, &typed.data_type)
                    .map(Node::declared)
            }
            Expr::Interval(interval) => literal::interval(&self.value(&interval.value)?, interval),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Ok(not(&self.test(expr, Usage::Value)?)),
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
                Ok(not_if(negated, logic::is(wanted, &self.test(inner, Usage::Value)?)))
            }
            Expr::Between { expr, negated, low, high } => {
                let nodes = self.values([&**expr, low, high])?;
                let above = compare(&nodes[0], Comparison::GreaterOrEqual, &nodes[1])?;
                let below = compare(&nodes[0], Comparison::LessOrEqual, &nodes[2])?;
                Ok(not_if(*negated, logic::join(Connective::And, vec![above, below])))
            }
            Expr::InList { expr, list, negated } => {
                let equality = if *negated { compare } else { usage.equality() };
                Ok(not_if(*negated, membership::is_in(&self.value(expr)?, &self.values(list)?, equality)?))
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
            _ => Err(self.position.invalid(UNSUPPORTED)),
        }
    }

    fn column(&mut self, parts: &[Ident]) -> Result<Node> {
        self.position = self.position.moved_to(parts[0].span.start);
        let names: Vec<&str> = parts.iter().map(|part| part.value.as_str()).collect();
        let resolved = (self.resolve)(&names).map_err(|error| self.position.invalid(error))?;
        let written: Vec<String> = parts.iter().map(Ident::to_string).collect();
        Node::column(resolved, &written.join("."), &self.position)
    }

    fn case(&mut self, operand: Option<&Expr>, cases: &[CaseWhen], otherwise: Option<&Expr>) -> Result<Node> {
        let operand = operand.map(|operand| self.value(operand)).transpose()?;
        let (mut tests, mut results) = (Vec::new(), Vec::new());
        for CaseWhen { condition, result } in cases {
            tests.push(match &operand {
                Some(operand) => compare(operand, Comparison::Equal, &self.value(condition)?)?,
                None => self.test(condition, Usage::When)?,
            });
            results.push(self.value(result)?);
        }
        results.extend(self.values(otherwise)?);
        choice::case(tests, &results)
    }

    fn function(&mut self, function: &Function) -> Result<Node> {
        if let Some(name) = function.name.0.first().and_then(|part| part.as_ident()) {
            self.position = self.position.moved_to(name.span.start);
        }
        let (name, position) = (function.name.to_string().to_uppercase(), self.position.clone());
        let known = ["COALESCE", "NULLIF", "ABS"];
        if !known.contains(&name.as_str()) {
            return Err(
                position.invalid(format!("there is no function {name}{}", names::suggest(&name, known)))
            );
        }
        let misused = || position.invalid(format!("{name} does not take these arguments"));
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
fn operator(a: &Node, op: &BinaryOperator, b: &Node, usage: Usage) -> Result<Node> {
    match op {
        BinaryOperator::Eq => usage.equality()(a, Comparison::Equal, b),
        BinaryOperator::NotEq => compare(a, Comparison::NotEqual, b),
        BinaryOperator::Lt => compare(a, Comparison::Less, b),
        BinaryOperator::LtEq => compare(a, Comparison::LessOrEqual, b),
        BinaryOperator::Gt => compare(a, Comparison::Greater, b),
        BinaryOperator::GtEq => compare(a, Comparison::GreaterOrEqual, b),
        BinaryOperator::Custom(name) if name == DISTINCT_FROM => Ok(not(&not_distinct(a, b, compare)?)),
        BinaryOperator::Custom(name) if name == NOT_DISTINCT_FROM => not_distinct(a, b, usage.equality()),
        BinaryOperator::Plus => arithmetic::apply(a, Arithmetic::Add, b),
        BinaryOperator::Minus => arithmetic::apply(a, Arithmetic::Subtract, b),
        BinaryOperator::Multiply => arithmetic::apply(a, Arithmetic::Multiply, b),
        BinaryOperator::Divide => arithmetic::apply(a, Arithmetic::Divide, b),
        BinaryOperator::Modulo => arithmetic::apply(a, Arithmetic::Remainder, b),
        other => Err(a.position.invalid(format!("the operator {other} is not supported"))),
    }
}
