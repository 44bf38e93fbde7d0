//! `LIKE` and `ILIKE`.
//!
//! Arrow's kernel compiles a regular expression in every call, and always takes a backslash for an escape.

use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use sqlparser::ast::Value;

use super::compare::either_null;
use super::logic::booleans;
use super::node::{Node, Operand};
use crate::Result;
use crate::types::{Class, texts};

pub(super) fn like(text: &Node, pattern: &Node, escape: Option<&Value>, ignore_case: bool) -> Result<Node> {
    if let Some(node) =
        [text, pattern].into_iter().find(|node| !matches!(node.class(), Class::Text | Class::Null))
    {
        return Err(node.position.invalid(format!("LIKE needs text, but this is {}", node.description())));
    }
    if text.class() == Class::Null || pattern.class() == Class::Null {
        return Ok(Node::null(&DataType::Boolean, &text.position));
    }
    let escape = match escape {
        None => None,
        Some(Value::SingleQuotedString(escape)) if escape.chars().count() <= 1 => escape.chars().next(),
        Some(_) => return Err(pattern.position.invalid("ESCAPE takes one character")),
    };
    let compile = move |pattern: Option<&str>| LikePattern::new(pattern.unwrap_or(""), escape, ignore_case);
    let constant = pattern.value().map(|value| compile(texts(value).next().flatten()));
    let (first, second) = (text.clone(), pattern.clone());
    Ok(Node::computed(&[text, pattern], DataType::Boolean, move |rows| {
        let (text, pattern) =
            (Operand { array: first.array(rows)?, is_scalar: false }, second.operand(rows)?);
        let (mut each_text, mut each_pattern) = (texts(&text.array), texts(&pattern.array));
        let found = BooleanBuffer::collect_bool(rows.len, |_| {
            let text = each_text.next().flatten().unwrap_or("");
            match &constant {
                Some(constant) => constant.matches(text),
                None => compile(each_pattern.next().flatten()).matches(text),
            }
        });
        Ok(booleans(found, either_null(&text, &pattern, rows.len)))
    }))
}

/// The segments between the `%` signs of a pattern.
struct LikePattern {
    segments: Vec<LikeSegment>,
    ignore_case: bool,
}

/// Runs of plain text, with one `_` between each two.
struct LikeSegment(Vec<String>);

/// Always one character, so that `_` still matches exactly one after lowering.
fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

impl LikePattern {
    fn new(pattern: &str, escape: Option<char>, ignore_case: bool) -> Self {
        let (mut segments, mut runs, mut run) = (Vec::new(), Vec::new(), String::new());
        let mut letters = pattern.chars();
        while let Some(letter) = letters.next() {
            if Some(letter) != escape && matches!(letter, '%' | '_') {
                runs.push(std::mem::take(&mut run));
                if letter == '%' {
                    segments.push(LikeSegment(std::mem::take(&mut runs)));
                }
                continue;
            }
            let letter = if Some(letter) == escape { letters.next().unwrap_or(letter) } else { letter };
            run.push(if ignore_case { lower(letter) } else { letter });
        }
        runs.push(run);
        segments.push(LikeSegment(runs));
        Self { segments, ignore_case }
    }

    fn matches(&self, text: &str) -> bool {
        match self.ignore_case {
            true => self.matches_exactly(&text.chars().map(lower).collect::<String>()),
            false => self.matches_exactly(text),
        }
    }

    /// Taking each middle segment as early as it occurs never loses a match.
    fn matches_exactly(&self, text: &str) -> bool {
        match self.segments.as_slice() {
            [first, middle @ .., last] => {
                let between = first.strip_from_start(text).and_then(|rest| last.strip_from_end(rest));
                between
                    .and_then(|text| middle.iter().try_fold(text, |text, segment| segment.skip_past(text)))
                    .is_some()
            }
            only => only[0].strip_from_start(text) == Some(""),
        }
    }
}

impl LikeSegment {
    fn strip_from_start<'a>(&self, text: &'a str) -> Option<&'a str> {
        let text = text.strip_prefix(self.0[0].as_str())?;
        self.0[1..].iter().try_fold(text, |text, run| text.strip_prefix(|_| true)?.strip_prefix(run.as_str()))
    }

    fn strip_from_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let text = self.0[1..]
            .iter()
            .try_rfold(text, |text, run| text.strip_suffix(run.as_str())?.strip_suffix(|_| true))?;
        text.strip_suffix(self.0[0].as_str())
    }

    fn skip_past<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = &text[text.find(self.0[0].as_str())?..];
            if let Some(rest) = self.strip_from_start(text) {
                return Some(rest);
            }
            text = text.strip_prefix(|_| true)?;
        }
    }
}
