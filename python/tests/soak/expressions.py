"""Random SQL that means the same to both engines, and cannot fail."""

from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from soak.columns import Column

WORDS = pa.array(["", "a", "ab", "Ab", "abc", "b_c", "50%", "éa", "ba", "a word of more than twelve bytes"])

# `{name}` is a column of that name on either side, and `{Name}` is what the rules for that name give.
RULES = {
    "Test": [
        *["{Number} {Compare} {Number}"] * 4,
        "{n} {Compare} {n}",
        "{Decimal} {Compare} {Decimal}",
        "{Decimal} {Compare} {Number}",
        "{Float} {Compare} {Float}",
        "{Float} {Compare} {Number}",
        "{Word} {Compare} {Word}",
        "{Day} {Compare} {Day}",
        "{Number} {Not} BETWEEN {Number} AND {Number}",
        "{Number} {Not} IN (1, {Number}, 4)",
        "{Number} {Not} IN (2, NULL)",
        "{Number} {Not} IN (" + ", ".join(map(str, range(-20, 40, 3))) + ")",
        "{Word} {Not} IN ('a', 'ba', {Word})",
        "{Word} {Not} LIKE {Pattern}",
        "{Word} {Not} ILIKE {Pattern}",
        "{Number} IS {Not} NULL",
        "({Test}) IS {Not} TRUE",
        "NOT ({Test})",
        *["({Test}) AND ({Test})", "({Test}) OR ({Test})"] * 2,
    ],
    "Compare": ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "Not": ["", "NOT"],
    "Number": [
        *["{n}"] * 12,
        *["0", "3", "(-2)"],
        *["({Number} + {Number})", "({Number} - {Number})", "({n} * {n})", "(-{n})", "ABS({Number})"],
        *["({Number} / NULLIF({n}, 0))", "({Number} % 3)", "COALESCE({n}, {Number})", "({d} - {d})"],
        *["CASE WHEN {Test} THEN {Number} ELSE {Number} END", "CASE {n} WHEN 1 THEN {Number} WHEN 2 THEN 0 END"],
        *["CAST({Decimal} AS BIGINT)", "CAST(CAST({n} AS TEXT) AS BIGINT)"],
    ],
    "Decimal": [*["{m}"] * 4, "1.25", "({m} + {Number})", "({m} * {m})", "CAST({m} AS DECIMAL(6, 1))", "COALESCE({m}, 0.5)"],
    "Float": [*["{f}"] * 4, "1.5e0", "({f} * {Number})", "({Float} - {f})", "CAST({m} AS DOUBLE)"],
    "Word": [*["{w}"] * 5, "'ab'", "COALESCE({w}, 'b')", "NULLIF({w}, {w})", "CAST({n} AS TEXT)"],
    "Pattern": ["'a%'", "'%b_'", "'_a'", "'%b%c'", "'%!%' ESCAPE '!'", "{w}"],
    "Day": [*["{d}"] * 4, "DATE '1970-01-04'", "({d} + 2)", "COALESCE({d}, {d})"],
}


def tested_column(rng: Random, name: str, digits: pa.Array) -> Column:
    """The column that expressions know by `name`, from numbers below 10."""
    match name:
        case "n":
            values = pc.subtract(digits, 2)
            return Column(values.cast(rng.choice([pa.int8(), pa.int32(), pa.int64()])), values)
        case "m":
            values = pc.multiply(pc.subtract(digits, 2), 75).cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 2))
            values = values.cast(pa.decimal128(6, 2))
            return Column(values.cast(rng.choice([pa.decimal32(6, 2), pa.decimal128(9, 3), pa.decimal256(40, 2)])), values)
        case "f":
            values = pc.divide(digits.cast(pa.float64()), 2)
            return Column(values.cast(rng.choice([pa.float32(), pa.float64()])), values)
        case "d":
            values = digits.cast(pa.int32()).view(pa.date32())
        case _:
            values = WORDS.take(digits)
    return Column(values, values)


class Grammar:
    """Makes expressions, and notes the columns that they name."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.sides = ""
        self.columns: set[str] = set()

    def test(self, sides: str) -> str:
        """A Boolean over the columns whose names start with a letter of `sides`."""
        self.sides = sides
        while len(sql := self["Test"]) > 300:
            pass
        return sql

    def __getitem__(self, name: str) -> str:
        if name in RULES:
            return self.rng.choice(RULES[name]).format_map(self)
        column = self.rng.choice(self.sides) + name
        self.columns.add(column)
        return column
