//! The twelve join kinds, each as a small policy of what it emits.

use std::fmt;

use crate::side::{Both, Side};

/// Which rows a join returns. Results are SQL's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
pub enum JoinKind {
    /// Matching pairs.
    #[default]
    Inner,
    /// Matching pairs, and unmatched left rows padded with NULL.
    Left,
    /// Matching pairs, and unmatched right rows padded with NULL.
    Right,
    /// Matching pairs, and both sides' unmatched rows padded with NULL.
    Full,
    /// Left rows that have a match.
    Semi,
    /// Left rows that have no match.
    Anti,
    /// Right rows that have a match.
    RightSemi,
    /// Right rows that have no match.
    RightAnti,
    /// Every left row, and a Boolean column `mark`: the three-valued `left keys IN right keys`.
    Mark,
    /// Left rows whose three-valued mark is false.
    NotIn,
    /// As `Left`, but a second match is an error.
    Single,
    /// Every pair. Takes no keys.
    Cross,
}

impl JoinKind {
    /// Every kind.
    pub const ALL: [Self; 12] = [
        Self::Inner,
        Self::Left,
        Self::Right,
        Self::Full,
        Self::Semi,
        Self::Anti,
        Self::RightSemi,
        Self::RightAnti,
        Self::Mark,
        Self::NotIn,
        Self::Single,
        Self::Cross,
    ];

    pub(crate) fn policy(self) -> Policy {
        use Keep::{All, Matched, Nothing, Unmatched};
        let (pairs, left, right) = match self {
            Self::Inner | Self::Cross => (true, Nothing, Nothing),
            Self::Left | Self::Single => (true, Unmatched, Nothing),
            Self::Right => (true, Nothing, Unmatched),
            Self::Full => (true, Unmatched, Unmatched),
            Self::Semi => (false, Matched, Nothing),
            Self::Anti | Self::NotIn => (false, Unmatched, Nothing),
            Self::RightSemi => (false, Nothing, Matched),
            Self::RightAnti => (false, Nothing, Unmatched),
            Self::Mark => (false, All, Nothing),
        };
        let max_matches = (self == Self::Single).then_some(1);
        Policy { pairs, keep: Both { left, right }, max_matches }
    }
}

impl fmt::Display for JoinKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inner => "inner",
            Self::Left => "left",
            Self::Right => "right",
            Self::Full => "full",
            Self::Semi => "semi",
            Self::Anti => "anti",
            Self::RightSemi => "right-semi",
            Self::RightAnti => "right-anti",
            Self::Mark => "mark",
            Self::NotIn => "not-in",
            Self::Single => "single",
            Self::Cross => "cross",
        })
    }
}

/// Which rows of one side come out on their own, once it is known whether they matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    Nothing,
    /// None, but those that matched are counted.
    Count,
    Matched,
    Unmatched,
    /// All, with a mark that says whether they matched.
    All,
}

impl Keep {
    /// Whether anything depends on which rows matched.
    pub fn tracks(self) -> bool {
        self != Self::Nothing
    }

    pub fn emits(self, matched: bool) -> bool {
        matches!((self, matched), (Self::All, _) | (Self::Matched, true) | (Self::Unmatched, false))
    }
}

/// What a join emits. It names no build side, so it holds when the sides are swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    pub pairs: bool,
    pub keep: Both<Keep>,
    /// A left row with more matches than this is an error.
    pub max_matches: Option<u8>,
}

impl Policy {
    /// Whether the output has columns of `side`.
    pub fn shows(self, side: Side) -> bool {
        self.pairs || self.keep[side].emits(true) || self.keep[side].emits(false)
    }

    /// Whether padded rows put NULLs in the columns of `side`.
    pub fn pads(self, side: Side) -> bool {
        self.pairs && self.keep[side.other()].emits(false)
    }

    /// Whether anything depends on which rows of `side` matched.
    pub fn tracks(self, side: Side) -> bool {
        self.keep[side].tracks() || (side == Side::Left && self.max_matches.is_some())
    }

    /// Whether every matching pair must be found, and not just each row's first.
    pub fn visits_all_pairs(self) -> bool {
        self.pairs || self.max_matches.is_some()
    }

    /// Splits the join in two that together give its rows. The first emits only the rows of `side` that come
    /// out on their own, which takes all of the other side. The second emits the rest, and can run on parts of it.
    pub fn split_off(self, side: Side) -> (Option<Self>, Option<Self>) {
        let most = Both::with(Side::Left, self.max_matches, None);
        let part = |side: Side, pairs: bool| {
            let keep = Both::with(side, self.keep[side], Keep::Nothing);
            (pairs || keep[side].tracks()).then_some(Self { pairs, keep, max_matches: most[side] })
        };
        (part(side, false), part(side.other(), self.pairs))
    }
}
