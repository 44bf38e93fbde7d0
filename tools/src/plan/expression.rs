//! Finds the column names in an SQL expression, and spells them as the join knows them.

use anyhow::Result;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer, Word};

/// Words that stay SQL also when a column has their name.
const RESERVED: [Keyword; 19] = {
    use Keyword::*;
    [
        AND, AS, BETWEEN, CASE, DISTINCT, ELSE, END, ESCAPE, FALSE, FROM, ILIKE, IN, IS, LIKE, NOT, NULL, OR,
        THEN, TRUE,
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
    let mut changed = false;
    for (nth, &(at, token)) in solid.iter().enumerate() {
        let Token::Word(word) = token else { continue };
        let near =
            |step: isize| nth.checked_add_signed(step).and_then(|nth| solid.get(nth)).map(|found| found.1);
        let (table, column, last) = match (near(-1), near(1), near(2)) {
            (Some(Token::Period | Token::DoubleColon), ..) => continue,
            (_, Some(Token::Period), Some(Token::Word(column))) if is_table(&word.value) => {
                (Some(word.value.as_str()), column, solid[nth + 2].0)
            }
            (_, Some(Token::LParen | Token::SingleQuotedString(_)), _) => continue,
            (Some(Token::Word(Word { keyword: Keyword::AS, .. })), ..) => continue,
            _ if word.keyword == Keyword::WHEN || RESERVED.contains(&word.keyword) => continue,
            _ => (None, word, at),
        };
        if let Some(name) = respell(table, &value_of(column))? {
            spelled[at..=last].fill(String::new());
            spelled[at] = name;
            changed = true;
        }
    }
    Ok(if changed { spelled.concat() } else { sql.into() })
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
