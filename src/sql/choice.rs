//! `CASE` and `COALESCE`: each row takes its value from one branch, and no other can fail on it.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;

use super::cast::{cast, reading_type, widened};
use super::logic::{filled, rows_that_are, valid_rows};
use super::node::{Node, Operand, Origin, Rows};
use crate::types::{self, Class};
use crate::{Result, array};

/// `results` has one for each test, and then the `ELSE` if there is one.
pub(super) fn case(tests: Vec<Node>, results: &[Node]) -> Result<Node> {
    let branches = in_common_type(results)?;
    let inputs: Vec<Node> = tests.iter().chain(&branches).cloned().collect();
    let to = branches[0].data_type.clone();
    let null = Node::null(&to, &tests[0].place);
    let node = Node::computed(&Vec::from_iter(&inputs), to, move |rows| {
        let mut choices = Choices::new(rows.len);
        for (test, branch) in tests.iter().zip(&branches) {
            let chosen = &rows_that_are(true, &test.array(&choices.open(rows))?) & &!&choices.settled;
            choices.add(branch.operand(&rows.without(&!&chosen))?, &chosen);
        }
        choices.finish(branches.get(tests.len()).unwrap_or(&null), rows)
    });
    Ok(with_origin_of(results, node))
}

pub(super) fn coalesce(arguments: &[Node]) -> Result<Node> {
    let inputs = in_common_type(arguments)?;
    let branches = inputs.clone();
    let node = Node::computed(&Vec::from_iter(&inputs), inputs[0].data_type.clone(), move |rows| {
        let (last, others) = branches.split_last().expect("there is an argument");
        let mut choices = Choices::new(rows.len);
        for branch in others {
            let array = branch.array(&choices.open(rows))?;
            let chosen = &valid_rows(&array) & &!&choices.settled;
            choices.add(Operand { array, is_scalar: false }, &chosen);
        }
        choices.finish(last, rows)
    });
    Ok(with_origin_of(arguments, node))
}

/// Which branch each row takes.
struct Choices {
    branches: Vec<ArrayRef>,
    picks: Vec<(usize, usize)>,
    settled: BooleanBuffer,
}

impl Choices {
    fn new(rows: usize) -> Self {
        Self { branches: Vec::new(), picks: vec![(0, 0); rows], settled: filled(false, rows) }
    }

    fn open<'a>(&self, rows: &Rows<'a>) -> Rows<'a> {
        rows.without(&self.settled)
    }

    fn add(&mut self, values: Operand, chosen: &BooleanBuffer) {
        for row in chosen.set_indices() {
            self.picks[row] = (self.branches.len(), values.index(row));
        }
        self.branches.push(values.array);
        self.settled |= chosen;
    }

    fn finish(mut self, otherwise: &Node, rows: &Rows) -> Result<ArrayRef> {
        self.add(otherwise.operand(&self.open(rows))?, &!&self.settled);
        array::interleave(&self.branches, &self.picks).map_err(|_| types::too_large(&otherwise.data_type))
    }
}

/// A choice among untyped text and quoted literals is still untyped, and one among literals still quoted.
fn with_origin_of(branches: &[Node], mut node: Node) -> Node {
    let mut valued = branches.iter().filter(|branch| branch.class() != Class::Null);
    if node.class() == Class::Text && valued.all(|branch| !matches!(branch.origin, Origin::Typed)) {
        node.origin =
            if branches.iter().any(Node::is_untyped) { Origin::Untyped(None) } else { Origin::Quoted };
    }
    node
}

fn in_common_type(nodes: &[Node]) -> Result<Vec<Node>> {
    let to = common_type(nodes)?;
    let convert = |node: &Node| match (node.class(), Class::of(&to)) {
        (from, class) if from == class || (from, class) == (Class::Integer, Class::Decimal) => {
            Ok(widened(node, &to))
        }
        _ => cast(node, &to),
    };
    nodes.iter().map(convert).collect()
}

/// The type that holds the values of all `nodes`. Among floats, other numbers become floats too.
pub(super) fn common_type(nodes: &[Node]) -> Result<DataType> {
    let gives_way = |node: &&Node| matches!(node.origin, Origin::Untyped(_) | Origin::Quoted);
    let mut common = DataType::Null;
    for node in nodes.iter().filter(|node| !gives_way(node)).chain(nodes.iter().filter(gives_way)) {
        let (class, is_readable) = (Class::of(&common), types::can_parse(&common));
        let own = match node.origin {
            Origin::Untyped(_) if is_readable => reading_type(&common),
            Origin::Quoted if is_readable && !class.is_number() => continue,
            _ => node.data_type.clone(),
        };
        let are_numbers = class.is_number() && Class::of(&own).is_number();
        let as_float =
            (are_numbers && (common.is_floating() || own.is_floating())).then_some(DataType::Float64);
        common = types::holding_both(&common, &own).or(as_float).ok_or_else(|| {
            node.place
                .invalid(format!("no type holds both {common} and {}; CAST one of them", node.described()))
        })?;
    }
    Ok(common)
}
