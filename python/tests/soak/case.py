"""One random join: its inputs and its options."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

import keyweld
from soak.columns import FAMILIES, PARSED_FAMILIES, Column, Family, encode, or_untyped
from soak.expressions import Grammar, tested_column

# The sides, "l" and "r", whose columns each kind returns.
SHOWN = {
    **dict.fromkeys(["inner", "left", "right", "full", "single", "cross"], "lr"),
    **dict.fromkeys(["semi", "anti", "mark", "not-in"], "l"),
    **dict.fromkeys(["right-semi", "right-anti"], "r"),
}
SMALL = 200

# From 0, 1, 2 and so on to keys that are dense, negative, sparse, apart only in high bits, extreme or scattered.
SPREADS: list[Callable[[np.ndarray], np.ndarray]] = [
    *[lambda codes: codes] * 3,
    lambda codes: codes - 20,
    lambda codes: codes * 7 + 1_000_000,
    lambda codes: codes << 43,
    lambda codes: codes + (2**63 - 10),
    *[lambda codes: codes * 0x5851_F42D_4C95_7F2D] * 2,
]


@cache
def kernels() -> list[str]:
    def runs(kernel: Any) -> bool:
        try:
            return bool(keyweld.build(pa.table({"k": [1]}), on="k", kernel=kernel))
        except keyweld.Error:
            return False

    return list(filter(runs, ["portable", "avx2", "avx512", "neon"]))


class Case:
    """Columns are named by their side's letter, except keys that `on` names."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = Random(seed)
        self.bulk = np.random.default_rng(seed)
        self.how = rng.choice(list(SHOWN))
        self.most_rows = rng.choices([10, SMALL, 3_000, 30_000, 300_000], [150, 750, 88, 10, 2])[0]
        self.rows = {side: rng.randint(0, self.most_rows // rng.choice([1, 1, 1, 3, 10])) for side in "lr"}
        self.columns: dict[str, dict[str, Column]] = {"l": {}, "r": {}}
        self.options: dict[str, Any] = {"how": self.how}
        self._add_keys()
        self._add_expressions()
        for side in "lr":
            for index in range(rng.randint(0, 3)):
                numbers = self._with_nulls(rng.choice(SPREADS)(self.bulk.integers(0, 1000, self.rows[side])))
                self.columns[side][f"{side}p{index}"] = rng.choice(FAMILIES)(rng, numbers)
        self._choose_output()
        self._choose_resources()

    def _one_in(self, times: int) -> bool:
        return self.rng.randrange(times) == 0

    def _sometimes(self, times: int, choices: list[Any]) -> Any:
        return self.rng.choice(choices) if self._one_in(times) else None

    def _with_nulls(self, numbers: np.ndarray) -> pa.Array:
        share = self.rng.choices([0, 0.01, 0.2, 1], [30, 10, 10, 1])[0]
        return pa.array(numbers, mask=self.bulk.random(len(numbers)) < share if share else None)

    def _codes(self, side: str, distinct: int) -> np.ndarray:
        rows = self.rows[side]
        shape = self.rng.choice(["unique", "even", "even", "skewed"] + ["unique"] * 6 * (self.how == "single"))
        if shape == "unique":
            codes = self.bulk.permutation(max(rows, distinct))[:rows]
        else:
            codes = (self.bulk.random(rows) ** (6 if shape == "skewed" else 1) * distinct).astype(np.int64)
        return np.sort(codes) if self._one_in(4) else codes

    def _add_keys(self) -> None:
        rng = self.rng
        count = 0 if self.how == "cross" else rng.choice([1, 1, 1, 1, 2, 2, 3, 5])
        distinct = max(1, int(max(self.rows.values()) * rng.choice([0.02, 0.3, 1, 1, 10])))
        codes = {side: self._codes(side, distinct) for side in "lr"}
        pairs = []
        for index in range(count):
            families: dict[str, Family] = dict.fromkeys("lr", rng.choice(FAMILIES))
            if self._one_in(10):
                families = dict.fromkeys("lr", rng.choice(PARSED_FAMILIES))
                side = rng.choice("lr")
                families[side] = or_untyped(families[side])
            # Later keys mostly agree where the first does, or next to nothing would match.
            spread, modulus = rng.choice(SPREADS), rng.choice([3, 100, 2**40]) if index else 2**40
            noise = {side: self.bulk.random(self.rows[side]) < 0.1 * bool(index) for side in "lr"}
            # Half of the time both sides make the same choices, and so get the same type.
            seeds = dict(zip("lr", rng.choice([(index, index), (index, -1)]), strict=True))
            base = rng.getrandbits(32)
            numbers = {side: self._with_nulls(spread(codes[side] % modulus + noise[side])) for side in "lr"}
            pairs.append({side: families[side](Random(base + seeds[side]), numbers[side]) for side in "lr"})
        # The merged key of a full join gets a type of its own where the two differ.
        can_merge = self.how != "full" or all(pair["l"].values.type == pair["r"].values.type for pair in pairs)
        is_shared = can_merge and self._one_in(2)
        self.keys = {side: [f"{'' if is_shared else side}k{index}" for index in range(count)] for side in "lr"}
        for side in "lr":
            self.columns[side] |= {name: pair[side] for name, pair in zip(self.keys[side], pairs, strict=True)}
        self.options |= {"on": self.keys["l"]} if is_shared else {"left_on": self.keys["l"], "right_on": self.keys["r"]}
        self.nulls_equal = [self._one_in(2) for _ in pairs] if self._one_in(4) else [False] * count
        self.options["nulls_equal"] = self.nulls_equal

    def _add_expressions(self) -> None:
        grammar = Grammar(self.rng)
        self.options["condition"] = grammar.test(self.rng.choice(["lr", "lr", "lr", "l", "r"])) if self._one_in(3) else None
        self.options["filter"] = grammar.test(SHOWN[self.how]) if self._one_in(5) else None
        if self.how == "mark":
            self.options["exists"] = self._one_in(4)
            self.options["filter"] = self._sometimes(5, ["mark", "NOT mark", "mark IS NULL"]) or self.options["filter"]
        for name in sorted(grammar.columns):
            digits = self._with_nulls(self.bulk.integers(0, 10, self.rows[name[0]]))
            self.columns[name[0]][name] = tested_column(self.rng, name[1:], digits)

    def _choose_output(self) -> None:
        rng, options, shown = self.rng, self.options, SHOWN[self.how]
        options |= {"ordered": self._one_in(3), "row_numbers": self._one_in(3), "count_matches": self._one_in(5)}
        options["reorder"] = options["ordered"] and self._one_in(3)
        options["build"] = rng.choice(["auto", "right"] + ["left"] * (options["reorder"] or not options["ordered"]))
        names = list(dict.fromkeys(name for side in shown for name in self.columns[side]))
        names += ["mark"] * (self.how == "mark")
        names += [{"l": "left_row", "r": "right_row"}[side] for side in shown if options["row_numbers"]]
        self.output = names
        if self._one_in(3):
            self.output = options["select"] = rng.sample(names, min(len(names), rng.randint(0, 4)))

    def _choose_resources(self) -> None:
        rng, is_small = self.rng, self.most_rows <= SMALL
        some_rows = [max(1, self.most_rows // share) for share in (3, 10, 40)]
        self.options |= {
            "threads": rng.choice([1, 1, 2, 2, 3, 8]),
            "batch_rows": self._sometimes(3, [1, 7, 100] if self.most_rows < SMALL else some_rows),
            "kernel": rng.choice(kernels()),
            "partitions": self._sometimes(4, [1, 2, 16, 256]),
            "prefetch": self._sometimes(4, [0, 1, 7, 1024]),
            "queue_depth": self._sometimes(4, [1, 2, 50]),
            "memory_limit": self._sometimes(3, ["2MiB", "16MiB", "1GiB"]),
            "max_spill_rounds": self._sometimes(2, [0, 1, 2]),
            "seed": rng.getrandbits(53),
            "validate": self._one_in(4),
            "stress": {
                "table_rows": self._sometimes(3, some_rows),
                "morsel_rows": self._sometimes(3, some_rows),
                "constant_hash": is_small and self._one_in(8),
            },
        }

    def shorten(self, side: str, rows: int) -> None:
        self.rows[side] = rows
        for column in self.columns[side].values():
            column.values, column.for_duckdb = column.values[:rows], column.for_duckdb[:rows]

    def _input(self, side: str) -> pa.Table | pa.RecordBatchReader:
        """The side in random batches and encodings, with a known or an unknown size."""
        rng, rows, columns = self.rng, self.rows[side], self.columns[side]
        encoders = [encode(rng, column.values) for column in columns.values()]
        cuts = [0, *sorted(rng.randint(0, rows) for _ in range(rng.choice([0, 0, 1, 2, 6]))), rows]
        arrays = [
            [encoder(column.values[start:end]) for encoder, column in zip(encoders, columns.values(), strict=True)]
            for start, end in pairwise(cuts)
        ]
        schema = pa.schema(
            pa.field(name, array.type, metadata={"keyweld.untyped": "true"} if column.is_untyped else None)
            for (name, column), array in zip(columns.items(), arrays[0], strict=True)
        )
        batches = [
            pa.record_batch(batch, schema=schema) if batch else pa.record_batch({"": pa.nulls(end - start)}).select([])
            for batch, (start, end) in zip(arrays, pairwise(cuts), strict=True)
        ]
        return pa.Table.from_batches(batches, schema) if self._one_in(2) else pa.RecordBatchReader.from_batches(schema, batches)

    def start(self) -> keyweld.Joined:
        left, right = self._input("l"), self._input("r")
        self.schemas = {"l": left.schema, "r": right.schema}
        may_reuse = self.options["build"] == "right" and not any(key.is_untyped for key in self.columns["r"].values())
        if may_reuse and self._one_in(2):
            return keyweld.build(right, **self.options).probe(left, **self.options)
        return keyweld.join(left, right, **self.options)
