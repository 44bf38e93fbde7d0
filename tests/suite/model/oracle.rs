//! SQL's joins, as nested loops over plain numbers.

use keyweld::JoinKind::*;

use super::Case;

/// One output row: the numbers of its left and right rows, and its mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    pub left: Option<usize>,
    pub right: Option<usize>,
    pub mark: Option<bool>,
}

/// A condition or a filter in SQL, and whether it is true of `lv`, `rv` and the mark.
#[derive(Clone, Copy, Debug)]
pub struct Test(pub &'static str, pub fn(Option<i64>, Option<i64>, Option<bool>) -> bool);

pub const ON_LEFT: [Test; 2] = [
    Test("lv > 2", |left, _, _| left.is_some_and(|left| left > 2)),
    Test("left.lv IS NULL OR lv < 5", |left, _, _| left.is_none_or(|left| left < 5)),
];
pub const ON_RIGHT: [Test; 2] = [
    Test("right.rv <> 3", |_, right, _| right.is_some_and(|right| right != 3)),
    Test("rv IS NULL", |_, right, _| right.is_none()),
];
pub const ON_BOTH: [Test; 3] = [
    Test("lv < rv", |left, right, _| left.zip(right).is_some_and(|(left, right)| left < right)),
    Test("lv + rv = 7", |left, right, _| left.zip(right).is_some_and(|(left, right)| left + right == 7)),
    Test("NOT (lv = rv)", |left, right, _| left.zip(right).is_some_and(|(left, right)| left != right)),
];
pub const ON_MARK: [Test; 3] = [
    Test("mark", |_, _, mark| mark == Some(true)),
    Test("NOT mark", |_, _, mark| mark == Some(false)),
    Test("mark IS NULL OR lv > 4", |left, _, mark| mark.is_none() || left.is_some_and(|left| left > 4)),
];

/// What the cases' callback answers.
pub fn sum_is_even(left: Option<i64>, right: Option<i64>) -> Option<bool> {
    Some((left? + right?) % 2 == 0)
}

impl Case {
    /// The three-valued `left keys = right keys`, or false where the pair fails the condition.
    fn compare(&self, left: usize, right: usize) -> Option<bool> {
        let (lv, rv) = (self.left.tested[left], self.right.tested[right]);
        let passes = self.condition.is_none_or(|test| test.1(lv, rv, None))
            && (self.options.callback.is_none() || sum_is_even(lv, rv) == Some(true));
        if !passes {
            return Some(false);
        }
        let (mut all, flags) = (Some(true), &self.options.nulls_equal);
        for (key, (ours, theirs)) in self.left.keys.iter().zip(&self.right.keys).enumerate() {
            let (ours, theirs) = (ours.numbers[left], theirs.numbers[right]);
            let nulls_equal = flags.get(key).or(flags.first()) == Some(&true);
            if !nulls_equal && (ours.is_none() || theirs.is_none()) {
                all = None;
            } else if ours != theirs {
                return Some(false);
            }
        }
        all
    }

    fn matches(&self, left: usize) -> Vec<usize> {
        (0..self.right.rows()).filter(|&right| self.compare(left, right) == Some(true)).collect()
    }

    pub fn left_rows_matched(&self) -> u64 {
        (0..self.left.rows()).filter(|&left| !self.matches(left).is_empty()).count() as u64
    }

    /// The rows in the order of an `ordered` join, or `None` if a `single` join finds a second match.
    pub fn expected(&self) -> Option<Vec<Row>> {
        let (how, mut rows) = (self.options.how, Vec::new());
        let mut right_matched = vec![false; self.right.rows()];
        for left in 0..self.left.rows() {
            let matches = self.matches(left);
            if how == Single && matches.len() > 1 {
                return None;
            }
            let is_unknown = (0..self.right.rows()).any(|right| self.compare(left, right).is_none());
            let found = !matches.is_empty();
            let mark = (found || !is_unknown || self.options.exists).then_some(found);
            for right in matches {
                right_matched[right] = true;
                if matches!(how, Inner | Left | Right | Full | Single | Cross) {
                    rows.push(Row { left: Some(left), right: Some(right), mark: None });
                }
            }
            let comes_alone = match how {
                Left | Full | Single | Anti => !found,
                Semi => found,
                Mark => true,
                NotIn => mark == Some(false),
                Inner | Right | RightSemi | RightAnti | Cross => false,
            };
            rows.extend(comes_alone.then_some(Row { left: Some(left), right: None, mark }));
        }
        for (right, matched) in right_matched.into_iter().enumerate() {
            let comes_alone =
                if matched { how == RightSemi } else { matches!(how, Right | Full | RightAnti) };
            rows.extend(comes_alone.then_some(Row { right: Some(right), ..Row::default() }));
        }
        rows.retain(|row| {
            let left = row.left.and_then(|left| self.left.tested[left]);
            let right = row.right.and_then(|right| self.right.tested[right]);
            self.filter.is_none_or(|test| test.1(left, right, row.mark))
        });
        Some(rows)
    }
}
