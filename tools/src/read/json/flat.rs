//! Splits a well-formed line several times faster than serde_json, which checks names and values in separate steps.
//!
//! It reads only plain strings and numbers itself, and leaves other values and every fault to that library.

use serde::Deserialize;
use serde_json::value::RawValue;

/// Calls `add` with each member's name and value. `None` if the line is not an object with members and plain names.
#[inline(always)]
pub fn split<'a>(line: &'a str, mut add: impl FnMut(&'a str, &'a str)) -> Option<()> {
    let bytes = line.as_bytes();
    let mut at = after(b'{', bytes, 0)?;
    loop {
        let name = after(b'"', bytes, at)?;
        let name = name..plain_string_end(bytes, name)?;
        let start = after_spaces(bytes, after(b':', bytes, name.end + 1)?);
        let end = match bytes.get(start)? {
            b'"' => plain_string_end(bytes, start + 1).map(|quote| quote + 1),
            _ => plain_number_end(bytes, start),
        };
        let end = end.or_else(|| value_end(line, start))?;
        add(&line[name], &line[start..end]);
        match after(b',', bytes, end) {
            Some(next) => at = next,
            None => return (after_spaces(bytes, after(b'}', bytes, end)?) == bytes.len()).then_some(()),
        }
    }
}

#[inline(always)]
fn after_spaces(bytes: &[u8], mut at: usize) -> usize {
    while matches!(bytes.get(at), Some(b' ' | b'\t' | b'\r')) {
        at += 1;
    }
    at
}

/// The place after `mark`, if that is the next thing but for spaces.
#[inline(always)]
fn after(mark: u8, bytes: &[u8], at: usize) -> Option<usize> {
    let at = if bytes.get(at) == Some(&mark) { at } else { after_spaces(bytes, at) };
    (bytes.get(at) == Some(&mark)).then_some(at + 1)
}

/// The place of the next quote, unless an escape or a control character comes first.
#[inline(always)]
fn plain_string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    const EACH: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word & (EACH << 7);
    while let Some(&word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(word);
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        let found = equal(b'"') | equal(b'\\') | below(word, b' ');
        if found != 0 {
            at += found.trailing_zeros() as usize / 8;
            return (bytes[at] == b'"').then_some(at);
        }
        at += 8;
    }
    at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (bytes[at] == b'"').then_some(at)
}

/// The end of a number without an exponent.
#[inline(always)]
fn plain_number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |first: usize| {
        let digits = bytes[first..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (digits > 0).then_some(first + digits)
    };
    let first = start + usize::from(bytes[start] == b'-');
    let whole = digits_end(first).filter(|&end| bytes[first] != b'0' || end == first + 1)?;
    let end = if bytes.get(whole) == Some(&b'.') { digits_end(whole + 1)? } else { whole };
    (!matches!(bytes.get(end), Some(b'e' | b'E'))).then_some(end)
}

fn value_end(line: &str, start: usize) -> Option<usize> {
    let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(&line[start..])).ok()?;
    Some(start + value.get().len())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_takes_only_what_the_library_takes_and_splits_it_alike() {
        let sound = r#" {"a":-10.25, "long name é" : "some longer text","c":0,"d":[1,{"e":null}],"f":"x\"y","g":1e5} "#;
        let marks: Vec<char> = "\"\\{}[],:.-+eE01 \t\r\u{1}\u{c}\u{7f}éxn".chars().collect();
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let mut letters: Vec<char> = sound.chars().collect();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..letters.len() - 1);
                let mark = random.choice(&marks).copied().filter(|_| random.bool());
                letters.splice(at..at + random.usize(..3), mark);
            }
            let (line, mut ours) = (String::from_iter(letters), BTreeMap::new());
            if split(&line, |name, value| _ = ours.insert(name, value)).is_some() {
                let theirs: BTreeMap<&str, &RawValue> = serde_json::from_str(&line).expect(&line);
                assert!(theirs.into_iter().map(|(name, value)| (name, value.get())).eq(ours), "{line}");
                taken += 1;
            }
        }
        assert!(taken > 50_000, "{taken}");
    }
}
