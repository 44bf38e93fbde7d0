//! Text to syntax tree, within limits that keep the parser's stack and time small.

use std::sync::Arc;

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::position::{Expression, Position};
use crate::Result;

const MAX_BYTES: usize = 4 << 20;
/// A chain of operators parses to a tree as deep as it is long, which is dropped by recursion.
const MAX_OPERATORS: usize = 5_000;
const MAX_NESTING: usize = 100;
/// The parser takes some 20 KiB of stack for each level of nesting, which a host's thread may not have.
/// Beyond this many tokens it gets a thread of its own.
const MAX_TOKENS_ON_HOST_STACK: usize = 24;
const PARSER_STACK: usize = 16 << 20;

pub(super) const DISTINCT_FROM: &str = "IS DISTINCT FROM";
pub(super) const NOT_DISTINCT_FROM: &str = "IS NOT DISTINCT FROM";

/// Every other word is a name. That lets `left` and `user` be names, and keeps the parser out of
/// queries and nested types, where it recurses without a limit.
const KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[
        AND,
        OR,
        NOT,
        IS,
        NULL,
        TRUE,
        FALSE,
        UNKNOWN,
        DISTINCT,
        FROM,
        BETWEEN,
        IN,
        LIKE,
        ILIKE,
        ESCAPE,
        CASE,
        WHEN,
        THEN,
        ELSE,
        END,
        CAST,
        AS,
        DATE,
        TIME,
        TIMESTAMP,
        TIMESTAMPTZ,
        WITHOUT,
        ZONE,
        DECIMAL,
        NUMERIC,
        DOUBLE,
        PRECISION,
        TO,
        YEAR,
        YEARS,
        MONTH,
        MONTHS,
        WEEK,
        WEEKS,
        DAY,
        DAYS,
        HOUR,
        HOURS,
        MINUTE,
        MINUTES,
        SECOND,
        SECONDS,
        MILLISECOND,
        MILLISECONDS,
        MICROSECOND,
        MICROSECONDS,
        NANOSECOND,
        NANOSECONDS,
    ]
};

#[derive(Debug)]
struct ExpressionDialect;

impl Dialect for ExpressionDialect {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    /// Else a mistake inside one of these is parsed again as a function call, twice for each level.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_distinct = matches!(parser.peek_token_ref().token, Token::CustomBinaryOperator(_));
        is_distinct.then(|| Ok(self.prec_value(Precedence::Is)))
    }
}

pub(super) fn parse(source: &Arc<Expression>) -> Result<Expr> {
    let start = Position::start(source);
    if source.sql.len() > MAX_BYTES {
        return Err(start.invalid("an expression may be at most 4 MiB long"));
    }
    let tokens = Tokenizer::new(&ExpressionDialect, &source.sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| start.moved_to(error.location).invalid(error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    keep_own_keywords(&mut tokens);
    if let Some(token) = operators(&tokens).nth(MAX_OPERATORS) {
        let cause =
            format!("an expression may have at most {MAX_OPERATORS} operators; a list after IN has none");
        return Err(start.moved_to(token.span.start).invalid(cause));
    }
    let tokens = fuse_distinct(tokens);
    if tokens.len() <= MAX_TOKENS_ON_HOST_STACK {
        return parse_tokens(tokens, &start);
    }
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(PARSER_STACK)
            .spawn_scoped(scope, || parse_tokens(tokens, &start));
        let parser =
            parser.map_err(|error| start.invalid(format!("the parser's thread did not start: {error}")))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The expressions directly inside `expr`, in the order of the text. `None` for syntax that is not supported.
pub(super) fn operands(expr: &Expr) -> Option<Vec<&Expr>> {
    Some(match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_) | Expr::TypedString(_) => {
            Vec::new()
        }
        Expr::Interval(interval) => vec![&interval.value],
        Expr::Nested(expr)
        | Expr::UnaryOp { expr, .. }
        | Expr::Cast { expr, .. }
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr) => vec![expr],
        Expr::BinaryOp { left, right, .. } => vec![left, right],
        Expr::Like { expr, pattern, .. } | Expr::ILike { expr, pattern, .. } => vec![expr, pattern],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::InList { expr, list, .. } => std::iter::once(&**expr).chain(list).collect(),
        Expr::Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
            operand.as_deref().into_iter().chain(branches).chain(else_result.as_deref()).collect()
        }
        Expr::Function(function) => {
            let FunctionArguments::List(list) = &function.args else { return Some(Vec::new()) };
            let plain = list.args.iter().filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            plain.collect()
        }
        _ => return None,
    })
}

fn parse_tokens(tokens: Vec<TokenWithSpan>, start: &Position) -> Result<Expr> {
    let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    let mut parser = Parser::new(&ExpressionDialect)
        .with_recursion_limit(MAX_NESTING + 1)
        .with_tokens_with_locations(tokens);
    let parsed = parser.parse_expr().and_then(|expr| match parser.peek_token_ref() {
        next if next.token == Token::EOF => Ok(expr),
        next => parser.expected_ref("an operator or the end", next),
    });
    parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => {
            start.invalid(format!("an expression may be nested at most {MAX_NESTING} deep"))
        }
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            let (cause, at) = split_location(&message).unwrap_or((&message, end));
            start
                .moved_to(at)
                .invalid(cause.replace("Expected: ", "expected ").replace("found: EOF", "found: nothing"))
        }
    })
}

/// The parser gives its position only as the end of its message.
fn split_location(message: &str) -> Option<(&str, Location)> {
    let (cause, position) = message.rsplit_once(" at Line: ")?;
    let (line, column) = position.split_once(", Column: ")?;
    Some((cause, Location::new(line.parse().ok()?, column.parse().ok()?)))
}

fn keep_own_keywords(tokens: &mut [TokenWithSpan]) {
    for index in 0..tokens.len() {
        let Token::Word(word) = &tokens[index].token else { continue };
        let next = tokens.get(index + 1).map(|next| &next.token);
        let is_part_of_name =
            next == Some(&Token::Period) || index > 0 && tokens[index - 1].token == Token::Period;
        let is_keyword = match word.keyword {
            Keyword::INTERVAL => matches!(next, Some(Token::SingleQuotedString(_) | Token::Number(..))),
            Keyword::WITH => matches!(next, Some(Token::Word(next)) if next.keyword == Keyword::TIME),
            other => !is_part_of_name && KEYWORDS.contains(&other),
        };
        if !is_keyword && let Token::Word(word) = &mut tokens[index].token {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

/// sqlparser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. So it is given
/// one-token operators instead, which take their operands as others do.
fn fuse_distinct(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{DISTINCT, FROM, IS, NOT};
    let mut fused: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        fused.push(token);
        for (words, operator) in
            [(&[IS, DISTINCT, FROM][..], DISTINCT_FROM), (&[IS, NOT, DISTINCT, FROM], NOT_DISTINCT_FROM)]
        {
            let Some(first) = fused.len().checked_sub(words.len()) else { continue };
            let is = |(token, keyword): (&TokenWithSpan, &Keyword)| matches!(&token.token, Token::Word(word) if word.keyword == *keyword);
            if fused[first..].iter().zip(words).all(is) {
                fused.truncate(first + 1);
                fused[first].token = Token::CustomBinaryOperator(operator.into());
            }
        }
    }
    fused
}

/// The tokens that may lengthen a chain. What follows a comma starts an item, as a sign or `DATE` does.
fn operators(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &TokenWithSpan> {
    let is_operator = |token: &Token| match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Number(..) | Token::SingleQuotedString(_) => false,
        other => !matches!(other, Token::Comma | Token::Period | Token::LParen | Token::RParen),
    };
    let pairs = tokens.iter().zip(tokens.iter().skip(1));
    pairs
        .filter(move |(last, this)| last.token != Token::Comma && is_operator(&this.token))
        .map(|pair| pair.1)
}
