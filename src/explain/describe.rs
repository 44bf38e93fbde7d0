//! Turns a stream's lineage into operators and their tokens.

use std::collections::VecDeque;

use serde_json::{Map, Value};

use super::Plan;
use super::advice::{Setting, advice};
use crate::driver::{JoinRecord, Lineage};
use crate::{JoinKind, Options, Phase, Stats};

/// The thread that reads the result. Fragment 1 is the plan itself.
const MASTER: u64 = 0;
const FIRST_WORKER: u64 = 2;
/// Operators below this depth go into subplans. That bounds the indentation, and the stack that it takes to
/// make, print, parse or drop a plan.
const MAX_DEPTH: usize = 16;

pub(super) fn plan(lineage: &Lineage, with_figures: bool, limit_for: &dyn Fn(u64) -> u64) -> Plan {
    let mut describer = Describer {
        with_figures,
        limit_for,
        next_fragment: FIRST_WORKER,
        deferred: VecDeque::new(),
        subplans: 0,
    };
    let mut plan =
        describer.node(lineage, Consumer { fragment: MASTER, is_caller: true, sharers: 1, depth: 0 });
    while let Some((lineage, consumer)) = describer.deferred.pop_front() {
        plan.subplans.push(describer.node(lineage, Consumer { depth: 0, ..consumer }));
    }
    plan
}

/// What takes an operator's rows.
#[derive(Clone, Copy)]
struct Consumer {
    fragment: u64,
    is_caller: bool,
    /// The joins of the chain that it belongs to.
    sharers: u64,
    /// The operators from the top of its plan or subplan down to it.
    depth: usize,
}

struct Describer<'a> {
    with_figures: bool,
    limit_for: &'a dyn Fn(u64) -> u64,
    next_fragment: u64,
    /// The subplans that are still to be described, and how many have been numbered.
    deferred: VecDeque<(&'a Lineage, Consumer)>,
    subplans: usize,
}

impl<'a> Describer<'a> {
    fn node(&mut self, lineage: &'a Lineage, consumer: Consumer) -> Plan {
        match lineage {
            Lineage::Join(_) if consumer.depth >= MAX_DEPTH => {
                self.deferred.push_back((lineage, consumer));
                self.subplans += 1;
                let mut plan = Plan::new("SUBPLAN");
                plan.set("subplan", self.subplans);
                plan
            }
            Lineage::Join(join) => self.join(join, consumer),
            Lineage::Scan { name, rows } => {
                let (mut plan, _) = self.start("SCAN", Some("DAM"), consumer);
                plan.set("name", name.clone());
                plan.set("estimated_rows", *rows);
                plan
            }
            Lineage::Union(inputs) => {
                let (plan, inner) = self.start("UNION_ALL", None, consumer);
                Plan { children: inputs.iter().map(|input| self.node(input, inner)).collect(), ..plan }
            }
            Lineage::Table { input, .. } => {
                let (plan, inner) = self.start("REUSABLE_TABLE", None, consumer);
                Plan { children: vec![self.node(input, inner)], ..plan }
            }
            Lineage::Chain { operator, tokens, joins, last } => {
                let (mut plan, inner) = self.start(operator, None, consumer);
                tokens.iter().for_each(|(token, value)| plan.set(token, value.as_str()));
                let inner = Consumer { sharers: *joins as u64, is_caller: consumer.is_caller, ..inner };
                Plan { children: vec![self.node(last, inner)], ..plan }
            }
        }
    }

    /// An operator in a new fragment of this type, or else in the master. Also gives it as its inputs' consumer.
    fn start(&mut self, operator: &str, fragment_type: Option<&str>, consumer: Consumer) -> (Plan, Consumer) {
        let fragment = if fragment_type.is_some() { self.next_fragment } else { MASTER };
        self.next_fragment += u64::from(fragment_type.is_some());
        let mut plan = Plan::new(operator);
        plan.set("fragment_id", fragment);
        plan.set(
            "parent_frag",
            if fragment == MASTER { Value::from("(none)") } else { consumer.fragment.into() },
        );
        plan.set("fragment_type", fragment_type.unwrap_or("master"));
        (plan, Consumer { fragment, is_caller: false, depth: consumer.depth + 1, ..consumer })
    }

    fn join(&mut self, join: &'a JoinRecord, consumer: Consumer) -> Plan {
        let (options, stats) = (&join.options, join.control.stats());
        let is_parallel = stats.threads > 1;
        let (mut plan, inner) = self.start(&operator_name(options), is_parallel.then_some("ESP"), consumer);
        let has_spilled = self.with_figures && stats.spilled_bytes > 0;
        plan.set("join_type", options.how.to_string());
        plan.set("join_method", if options.how == JoinKind::Cross { "cross product" } else { "hash" });
        plan.set("parallel_join_type", is_parallel.then_some(if has_spilled { 1 } else { 2 }));
        plan.set("hash_join_predicate", key_predicate(options));
        let condition = options.condition.as_ref().map(|sql| sql.trim().to_string());
        let callback = join.has_callback.then(|| "<callback>".to_string());
        plan.set(
            "join_predicate",
            condition.into_iter().chain(callback).reduce(|sql, host| format!("({sql}) AND {host}")),
        );
        plan.set("selection_predicates", options.filter.as_deref().map(str::trim));
        let table = if let Lineage::Table { values, .. } = &*join.inputs.right { Some(values) } else { None };
        let values = table.filter(|values| !values.is_empty()).map(|values| {
            values.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect::<Map<_, _>>()
        });
        plan.set("reuse_comparison_values", values);
        plan.set("build_side", self.build_side(options, &stats, table.is_some()));
        plan.set("overflow", if stats.spill { "to disk" } else { "never" });
        let inputs = [&join.inputs.left, &join.inputs.right];
        plan.children = inputs.map(|input| self.node(input, inner)).into();
        if self.with_figures {
            let setting = Setting {
                is_last: consumer.is_caller,
                is_first: inputs.iter().all(|input| input.joins().next().is_none()),
                has_reusable_table: table.is_some(),
                sharers: consumer.sharers,
            };
            plan.advice = advice(options, &stats, setting, self.limit_for);
            plan.figures = Some(stats);
        }
        plan
    }

    fn build_side(&self, options: &Options, stats: &Stats, is_reusable: bool) -> String {
        let is_fixed = is_reusable || options.build.is_some() || options.ordered && !options.reorder;
        match is_fixed || self.with_figures && stats.phase > Phase::Build {
            true => stats.build_side.to_string(),
            false => "the smaller".into(),
        }
    }
}

fn operator_name(options: &Options) -> String {
    let (side, kind) = match options.how {
        JoinKind::Cross => {
            return if options.ordered { "ORDER_CROSS_PRODUCT" } else { "CROSS_PRODUCT" }.into();
        }
        JoinKind::Inner => ("", ""),
        JoinKind::Left => ("LEFT_", ""),
        JoinKind::Right => ("RIGHT_", ""),
        JoinKind::Full => ("FULL_", ""),
        JoinKind::Semi => ("", "SEMI_"),
        JoinKind::Anti => ("", "ANTI_SEMI_"),
        JoinKind::RightSemi => ("RIGHT_", "SEMI_"),
        JoinKind::RightAnti => ("RIGHT_", "ANTI_SEMI_"),
        JoinKind::Mark => ("", "MARK_"),
        JoinKind::NotIn => ("", "NOT_IN_"),
        JoinKind::Single => ("LEFT_", "SINGLE_"),
    };
    format!("{side}{}_HASH_{kind}JOIN", if options.ordered { "ORDERED" } else { "HYBRID" })
}

fn key_predicate(options: &Options) -> Option<String> {
    let name = |name: &String| match name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        true => name.clone(),
        false => crate::names::quoted(name),
    };
    let pairs = options.on.iter().chain(&options.left_on).zip(options.on.iter().chain(&options.right_on));
    let nulls_equal =
        options.nulls_equal.iter().chain(std::iter::repeat(options.nulls_equal.first().unwrap_or(&false)));
    let terms = pairs.zip(nulls_equal).map(|((left, right), &nulls_equal)| {
        format!(
            "left.{} {} right.{}",
            name(left),
            if nulls_equal { "IS NOT DISTINCT FROM" } else { "=" },
            name(right)
        )
    });
    terms.reduce(|all, term| format!("{all} AND {term}"))
}
