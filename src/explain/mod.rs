//! A join's plan, as a text tree or as JSON.
#![allow(unused, missing_docs)]

use std::fmt;

use crate::{Input, Joined, Stats};

/// A tree of operators. `Display` gives the text form.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Plan;

impl Plan {
    pub fn to_json(&self) -> String {
        todo!()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

/// Describes a join from any thread, also after its stream was moved or dropped.
#[derive(Clone)]
pub struct Explainer;

impl Explainer {
    pub fn explain(&self) -> Plan {
        todo!()
    }
    pub fn analyze(&self) -> Plan {
        todo!()
    }
    pub fn stats(&self) -> Stats {
        todo!()
    }
}

impl Joined {
    pub fn explainer(&self) -> Explainer {
        todo!()
    }
    pub fn explain(&self) -> Plan {
        todo!()
    }
    pub fn analyze(&self) -> Plan {
        todo!()
    }
}

impl Input {
    pub fn with_name(self, name: impl Into<String>) -> Self {
        todo!()
    }
    pub fn with_plan(self, source: Explainer) -> Self {
        todo!()
    }
}
