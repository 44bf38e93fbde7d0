//! A random join: its inputs, and every option.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch, RecordBatchIterator};
use arrow_schema::SchemaRef;
use fastrand::Rng;
use keyweld::JoinKind::{self, *};
use keyweld::{Input, Joined, Kernel, Options, PairCondition, Result, Side};

use super::forms::{Form, NUMBERS};
use super::oracle::{ON_BOTH, ON_LEFT, ON_MARK, ON_RIGHT, Test, sum_is_even};
use super::table::{Column, Table};
use super::{one_in, pick};

#[derive(Debug)]
pub struct Case {
    pub left: Table,
    pub right: Table,
    pub options: Options,
    pub(super) condition: Option<Test>,
    pub(super) filter: Option<Test>,
}

#[derive(Debug)]
struct SumIsEven;

impl PairCondition for SumIsEven {
    fn columns(&self, side: Side) -> Vec<String> {
        vec![if side == Side::Left { "lv" } else { "rv" }.into()]
    }

    fn test(&self, left: &RecordBatch, right: &RecordBatch) -> Result<BooleanArray> {
        let [left, right] = [left, right].map(|batch| batch.column(0).as_primitive::<Int64Type>());
        Ok(left.iter().zip(right).map(|(left, right)| sum_is_even(left, right)).collect())
    }
}

fn sometimes<T: Clone>(rng: &mut Rng, times: u32, choices: &[T]) -> Option<T> {
    one_in(rng, times).then(|| pick(rng, choices))
}

impl Case {
    /// A join in memory, of at most `most_rows` rows a side.
    pub fn random(rng: &mut Rng, most_rows: usize) -> Self {
        let how = pick(rng, &JoinKind::ALL);
        let keys = if how == Cross { 0 } else { pick(rng, &[1, 1, 1, 2, 2, 3]) };
        let forms: Vec<[Form; 2]> = (0..keys).map(|_| Form::key_pair(rng)).collect();
        // Some pairs have no type that holds both, which the key of a full join needs.
        let is_same = |[left, right]: &[Form; 2]| left.data_type == right.data_type;
        let is_shared =
            rng.bool() && (how != Full || forms.iter().all(|pair| is_same(pair) || pair[0].is_text()));
        let distinct = pick(rng, if keys > 1 { &[1, 2, 3, 5, 12] } else { &[1, 4, 15, 50, NUMBERS] });
        let [left, right] = [(0, "l"), (1, "r")].map(|(side, prefix)| {
            let most_rows = pick(rng, &[2, most_rows / 4, most_rows / 4, most_rows / 2, most_rows]);
            let rows = rng.usize(..=most_rows);
            let is_unique = one_in(rng, 4) || (how == Single && side == 1 && rng.bool());
            let key = |(at, pair): (usize, &[Form; 2])| {
                let name = format!("{}k{at}", if is_shared { "" } else { prefix });
                Column::random(
                    rng,
                    name,
                    pair[side].clone(),
                    rows,
                    (!is_unique || at > 0).then_some(distinct),
                )
            };
            let keys = forms.iter().enumerate().map(key).collect();
            let payloads = (0..rng.usize(..4)).map(|at| {
                let form = Form::payload(rng);
                Column::random(rng, format!("{prefix}p{at}"), form, rows, Some(NUMBERS))
            });
            let (payloads, has_nulls) = (payloads.collect(), rng.bool());
            let tested = (0..rows).map(|_| Some(rng.i64(0..8)).filter(|_| !has_nulls || !one_in(rng, 6)));
            Table { prefix, keys, payloads, tested: tested.collect() }
        });
        let names = |table: &Table| table.keys.iter().map(|key| key.name.clone()).collect();
        let options = match is_shared {
            true => Options { how, on: names(&left), ..Options::default() },
            false => Options { how, left_on: names(&left), right_on: names(&right), ..Options::default() },
        };
        let mut case = Self { left, right, options, condition: None, filter: None };
        case.choose_result(rng);
        case.choose_resources(rng);
        case
    }

    fn choose_result(&mut self, rng: &mut Rng) {
        let (options, keys) = (&mut self.options, self.left.keys.len());
        let any = [&ON_BOTH[..], &ON_BOTH, &ON_LEFT, &ON_RIGHT].concat();
        self.condition = sometimes(rng, 3, &any);
        self.filter = match options.how {
            Semi | Anti | NotIn => sometimes(rng, 5, &ON_LEFT),
            RightSemi | RightAnti => sometimes(rng, 5, &ON_RIGHT),
            Mark => sometimes(rng, 4, &ON_MARK),
            _ => sometimes(rng, 5, &any),
        };
        options.condition = self.condition.map(|test| test.0.into());
        options.filter = self.filter.map(|test| test.0.into());
        options.callback = one_in(rng, 8).then(Self::callback);
        options.nulls_equal = (0..pick(rng, &[0, 0, 0, 1, keys])).map(|_| rng.bool()).collect();
        options.exists = options.how == Mark && one_in(rng, 4);
        options.ordered = one_in(rng, 3);
        options.reorder = options.ordered && one_in(rng, 3);
        options.row_numbers = one_in(rng, 4);
        options.count_matches = one_in(rng, 4);
        options.build = pick(rng, &[None, Some(Side::Left), Some(Side::Right)])
            .filter(|&side| side == Side::Right || !options.ordered || options.reorder);
        if one_in(rng, 3) {
            let mut names = self.output_names();
            rng.shuffle(&mut names);
            names.truncate(rng.usize(..5));
            self.options.select = Some(names);
        }
    }

    fn choose_resources(&mut self, rng: &mut Rng) {
        let options = &mut self.options;
        options.threads = Some(pick(rng, &[1, 1, 1, 2, 2, 3, 3, 8, 8, 64]));
        options.batch_rows = sometimes(rng, 2, &[1, 2, 5, 10, 100]);
        options.kernel = Some(pick(rng, &Kernel::available()));
        options.partitions = sometimes(rng, 3, &[1, 2, 16, 64]);
        options.prefetch = sometimes(rng, 4, &[0, 1, 7, 1024]);
        options.queue_depth = sometimes(rng, 4, &[1, 2, 50]);
        options.memory_limit = sometimes(rng, 4, &[16 << 20, 1 << 30]);
        options.seed = Some(rng.u64(..1 << 53));
        options.stress.constant_hash = one_in(rng, 6);
        options.stress.morsel_rows = sometimes(rng, 2, &[1, 3, 8, 50]);
    }

    /// Makes all but tiny tables too large for memory.
    #[must_use]
    pub fn spilling(mut self, rng: &mut Rng) -> Self {
        self.options.stress.table_rows = Some(pick(rng, &[1, 2, 4, 10, 25]));
        self.options.max_spill_rounds = sometimes(rng, 2, &[0, 1, 2]);
        self
    }

    /// Whether the output has the left columns, and the right ones.
    pub fn shows(&self) -> [bool; 2] {
        let how = self.options.how;
        [!matches!(how, RightSemi | RightAnti), !matches!(how, Semi | Anti | Mark | NotIn)]
    }

    pub(super) fn output_names(&self) -> Vec<String> {
        if let Some(names) = &self.options.select {
            return names.clone();
        }
        let (mut names, mut numbers) = (Vec::new(), Vec::new());
        let sides = [(&self.left, "left_row"), (&self.right, "right_row")].into_iter().zip(self.shows());
        for ((table, number), _) in sides.filter(|(_, is_shown)| *is_shown) {
            let own =
                table.whole().schema().fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
            names.extend(own.into_iter().filter(|name| !names.contains(name)).collect::<Vec<_>>());
            numbers.extend(self.options.row_numbers.then(|| number.to_string()));
        }
        names.extend((self.options.how == Mark).then(|| "mark".to_string()));
        [names, numbers].concat()
    }

    /// Whether a table can be built without a look at the left side.
    pub fn may_reuse(&self) -> bool {
        self.options.build == Some(Side::Right) && self.right.keys.iter().all(|key| !key.form.is_untyped)
    }

    /// The host's condition that the oracle knows.
    pub fn callback() -> Arc<dyn PairCondition> {
        Arc::new(SumIsEven)
    }

    /// Starts the join on streams of random batches, whose sizes are unknown, known or misjudged.
    pub fn start(&self, rng: &mut Rng) -> Result<Joined> {
        let mut sizes = rng.fork();
        self.start_with(rng, |schema, batches| match sizes.u8(..4) {
            0 => Input::from_batches(schema, batches).with_rows(pick(&mut sizes, &[0, 1 << 40])),
            1 => Input::from_batches(schema, batches),
            _ => Input::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)),
        })
    }

    /// Starts the join on what `input` makes of random batches, now and then by way of a reusable table.
    pub fn start_with(
        &self,
        rng: &mut Rng,
        mut input: impl FnMut(SchemaRef, Vec<RecordBatch>) -> Input,
    ) -> Result<Joined> {
        let [left, right] =
            [&self.left, &self.right].map(|table| input(table.whole().schema(), table.batches(rng)));
        if self.may_reuse() && rng.bool() {
            return keyweld::build(right, &self.options)?.probe(left, &self.options);
        }
        keyweld::join(left, right, &self.options)
    }
}
