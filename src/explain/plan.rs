//! The tree of operators, and its two forms.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};

use super::metrics;
use crate::Stats;

/// An operator and those that feed it. `Display` gives the text form.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Such as `HYBRID_HASH_JOIN` or `SCAN`.
    pub operator: String,
    /// The description, such as `join_type` and `fragment_id`. In JSON these stand beside `operator`.
    #[serde(flatten)]
    pub tokens: Map<String, Value>,
    /// What a join has done, in a plan from `analyze`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub figures: Option<Stats>,
    /// What to change, one line for each cause that the metrics show.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    /// A join's left and right inputs.
    pub children: Vec<Plan>,
    /// On the root of a deep plan, the parts that its `SUBPLAN` operators stand for, numbered from 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subplans: Vec<Plan>,
}

impl Plan {
    /// The plan as one JSON object.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key of a plan is text")
    }

    pub(super) fn new(operator: impl Into<String>) -> Self {
        Self { operator: operator.into(), ..Self::default() }
    }

    /// Adds a token, unless its value is `None`.
    pub(super) fn set(&mut self, token: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.tokens.insert(token.into(), value);
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, branch: &str, indent: &str) -> fmt::Result {
        writeln!(f, "{branch}{}", self.operator)?;
        let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let tokens = self.tokens.iter().map(|(token, value)| (token.as_str(), shown(value)));
        let advice = self.advice.iter().map(|line| ("advice", line.clone())).collect::<Vec<(&str, _)>>();
        let stem = if self.children.is_empty() { ' ' } else { '│' };
        let figures = self.figures.iter().flat_map(metrics::lines).collect::<Vec<(&str, _)>>();
        for (label, text) in tokens.chain(figures).chain(advice) {
            // Names and expressions come from users, and must not break a line or steer a terminal.
            let text: String =
                text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
            writeln!(f, "{indent}{stem}  {label}: {text}")?;
        }
        for (number, child) in self.children.iter().enumerate() {
            let (branch, stem) =
                if number + 1 == self.children.len() { ('└', ' ') } else { ('├', '│') };
            child.write(f, &format!("{indent}{branch}─ "), &format!("{indent}{stem}  "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "", "")?;
        (1..)
            .zip(&self.subplans)
            .try_for_each(|(number, plan)| plan.write(f, &format!("\nSUBPLAN {number}\n"), ""))
    }
}
