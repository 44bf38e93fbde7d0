//! `CASE` and `COALESCE`: each row takes its value from one branch, and no other can fail on it.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;

use super::cast::{cast, parsed_type, widened};
use super::logic::{filled, rows_that_are, valid_rows};
use super::node::{Node, Operand, Rows, Typing};
use crate::types::{self, Class};
use crate::{Result, array};

/// `results` has one for each test, and then the `ELSE` if there is one.
pub(super) fn case(tests: Vec<Node>, results: &[Node]) -> Result<Node> {
    let branches = in_common_type(results)?;
    let inputs: Vec<Node> = tests.iter().chain(&branches).cloned().collect();
    let to = branches[0].data_type.clone();
    let null = Node::null(&to, &tests[0].position);
    let node = Node::computed(&Vec::from_iter(&inputs), to, move |rows| {
        let mut selection = Selection::new(rows.len);
        for (test, branch) in tests.iter().zip(&branches) {
            let chosen = &rows_that_are(true, &test.array(&selection.open(rows))?) & &!&selection.decided;
            selection.add(branch.operand(&rows.without(&!&chosen))?, &chosen);
        }
        selection.finish(branches.get(tests.len()).unwrap_or(&null), rows)
    });
    Ok(with_typing_of(results, node))
}

pub(super) fn coalesce(arguments: &[Node]) -> Result<Node> {
    let inputs = in_common_type(arguments)?;
    let branches = inputs.clone();
    let node = Node::computed(&Vec::from_iter(&inputs), inputs[0].data_type.clone(), move |rows| {
        let (last, others) = branches.split_last().expect("there is an argument");
        let mut selection = Selection::new(rows.len);
        for branch in others {
            let array = branch.array(&selection.open(rows))?;
            let chosen = &valid_rows(&array) & &!&selection.decided;
            selection.add(Operand { array, is_scalar: false }, &chosen);
        }
        selection.finish(last, rows)
    });
    Ok(with_typing_of(arguments, node))
}

/// Which branch each row takes.
struct Selection {
    branches: Vec<ArrayRef>,
    picks: Vec<(usize, usize)>,
    decided: BooleanBuffer,
}

impl Selection {
    fn new(rows: usize) -> Self {
        Self { branches: Vec::new(), picks: vec![(0, 0); rows], decided: filled(false, rows) }
    }

    fn open<'a>(&self, rows: &Rows<'a>) -> Rows<'a> {
        rows.without(&self.decided)
    }

    fn add(&mut self, values: Operand, chosen: &BooleanBuffer) {
        for row in chosen.set_indices() {
            self.picks[row] = (self.branches.len(), values.index(row));
        }
        self.branches.push(values.array);
        self.decided |= chosen;
    }

    fn finish(mut self, otherwise: &Node, rows: &Rows) -> Result<ArrayRef> {
        self.add(otherwise.operand(&self.open(rows))?, &!&self.decided);
        array::interleave(&self.branches, &self.picks)
    }
}

/// A choice among untyped text and quoted literals is still untyped, and one among literals still quoted.
fn with_typing_of(branches: &[Node], mut node: Node) -> Node {
    let mut valued = branches.iter().filter(|branch| branch.class() != Class::Null);
    if node.class() == Class::Text && valued.all(|branch| !matches!(branch.typing, Typing::Typed)) {
        let literals = branches.iter().flat_map(|branch| match &branch.typing {
            Typing::Quoted(literals) => literals.clone(),
            _ => Vec::new(),
        });
        node.typing = match branches.iter().any(Node::is_untyped) {
            true => Typing::Untyped(None),
            false => Typing::Quoted(literals.collect()),
        };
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
    let adapts_to = |node: &&Node| matches!(node.typing, Typing::Untyped(_) | Typing::Quoted(_));
    let mut common = DataType::Null;
    for node in nodes.iter().filter(|node| !adapts_to(node)).chain(nodes.iter().filter(adapts_to)) {
        let (class, is_readable) = (Class::of(&common), types::can_parse(&common));
        let own = match node.typing {
            Typing::Untyped(_) if is_readable => parsed_type(&common),
            Typing::Quoted(_) if is_readable && !class.is_number() => continue,
            _ => node.data_type.clone(),
        };
        let are_numbers = class.is_number() && Class::of(&own).is_number();
        let as_float =
            (are_numbers && (common.is_floating() || own.is_floating())).then_some(DataType::Float64);
        common = types::common_supertype(&common, &own).or(as_float).ok_or_else(|| {
            node.position
                .invalid(format!("no type holds both {common} and {}; CAST one of them", node.description()))
        })?;
    }
    Ok(common)
}
