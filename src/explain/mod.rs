//! A join's plan, as a text tree or as JSON.

mod advice;
mod describe;
mod metrics;
mod plan;

use std::sync::Arc;

pub use plan::Plan;

use crate::driver::Lineage;
use crate::{Joined, Stats};

/// Describes a join from any thread, also after its stream was moved or dropped.
#[derive(Clone)]
pub struct Explainer(Arc<Lineage>);

impl Explainer {
    /// The plan of the join, and of the joins that feed it.
    pub fn explain(&self) -> Plan {
        describe::plan(&self.0, false, &|bytes| bytes)
    }

    /// The plan with each join's metrics so far, and advice for those that have ended.
    pub fn analyze(&self) -> Plan {
        self.analyze_within(&|bytes| bytes)
    }

    /// For a caller that keeps a part of its users' memory limit: `limit_for` gives theirs from the join's.
    #[doc(hidden)]
    pub fn analyze_within(&self, limit_for: &dyn Fn(u64) -> u64) -> Plan {
        describe::plan(&self.0, true, limit_for)
    }

    /// As [`Joined::stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl Joined {
    /// A handle that describes this join.
    pub fn explainer(&self) -> Explainer {
        Explainer(self.lineage().clone())
    }

    /// The plan. No row is read for it.
    pub fn explain(&self) -> Plan {
        self.explainer().explain()
    }

    /// The plan with metrics and advice. It does not read the stream: do that first.
    pub fn analyze(&self) -> Plan {
        self.explainer().analyze()
    }
}
