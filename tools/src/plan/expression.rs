//! Finds the column names in an SQL expression, and spells them as the join knows them.

use anyhow::Result;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer, Word};

/// Words that stay SQL also when a column has their name.
const RESERVED: [Keyword; 20] = {
    use Keyword::*;
    [
        AND, AS, BETWEEN, CASE, DISTINCT, ELSE, END, ESCAPE, FALSE, FROM, ILIKE, IN, IS, LIKE, NOT, NULL, OR,
        THEN, TRUE, WHEN,
    ]
};

/// Calls `respell` with the table, if one is named, and the column of every name in `sql`.
/// What it returns takes the place of both.
pub fn rewrite(
    sql: &str,
    is_table: impl Fn(&str) -> bool,
    mut respell: impl FnMut(Option<&str>, &str) -> Result<Option<String>>,
) -> Result<String> {
    // The join has the better message for text that is not SQL.
    let Ok(tokens) = Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize() else {
        return Ok(sql.into());
    };
    let mut spelled: Vec<String> = tokens.iter().map(spelling).collect();
    let solid: Vec<(usize, &Token)> =
        tokens.iter().enumerate().filter(|(_, token)| !matches!(token, Token::Whitespace(_))).collect();
    let token = |nth: usize| solid.get(nth).map(|found| found.1);
    let (mut changed, mut next) = (false, 0);
    while next < solid.len() {
        let first = next;
        next += 1;
        let Some(Token::Word(word)) = token(first) else { continue };
        let mut parts = vec![value_of(word)];
        while let (Some(Token::Period), Some(Token::Word(part))) = (token(next), token(next + 1)) {
            parts.push(value_of(part));
            next += 2;
        }
        let is_sql = parts.len() == 1 && is_sql(first.checked_sub(1).and_then(token), word, token(next));
        let table = (parts.len() > 1 && is_table(&parts[0])).then(|| parts.remove(0));
        // Asked also about words of SQL: a column must never go undecoded because its name looked like one.
        let respelled = respell(table.as_deref(), &parts.join("."));
        if !is_sql && let Some(name) = respelled? {
            spelled[solid[first].0..=solid[next - 1].0].fill(String::new());
            spelled[solid[first].0] = name;
            changed = true;
        }
    }
    Ok(if changed { spelled.concat() } else { sql.into() })
}

/// Whether `word` is a keyword, a function or a type.
fn is_sql(before: Option<&Token>, word: &Word, after: Option<&Token>) -> bool {
    RESERVED.contains(&word.keyword)
        || matches!(before, Some(Token::DoubleColon | Token::Word(Word { keyword: Keyword::AS, .. })))
        || matches!(after, Some(Token::LParen | Token::SingleQuotedString(_)))
}

/// Quotes inside a token are still doubled, as they were typed.
fn spelling(token: &Token) -> String {
    match token {
        Token::Word(Word { value, quote_style: Some(quote @ ('"' | '`')), .. }) => {
            format!("{quote}{value}{quote}")
        }
        other => other.to_string(),
    }
}

fn value_of(word: &Word) -> String {
    match word.quote_style {
        Some(quote) => word.value.replace(&format!("{quote}{quote}"), &quote.to_string()),
        None => word.value.clone(),
    }
}

/// A name that SQL takes as it is.
pub fn quoted(table: Option<&str>, column: &str) -> String {
    let table = table.map(|table| format!("{table}.")).unwrap_or_default();
    format!("{table}\"{}\"", column.replace('"', "\"\""))
}
