"""What DuckDB says that a case returns."""

from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from soak.case import SHOWN, SMALL, Case
from soak.columns import comparable


@dataclass
class Rows:
    """Hides from DuckDB that this is pyarrow, to which it would hand its filters."""

    table: pa.Table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__()


class Reference:
    """DuckDB says which rows meet, as the numbers `left_row` and `right_row`."""

    def __init__(self, db: duckdb.DuckDBPyConnection, case: Case) -> None:
        self.db, self.case = db, case
        signs = ["IS NOT DISTINCT FROM" if equal else "=" for equal in case.nulls_equal]
        self.keys = " AND ".join(f"(lk{index} {sign} rk{index})" for index, sign in enumerate(signs)) or "true"
        self.condition = case.options["condition"] or "true"
        self.on = f"{self.keys} AND ({self.condition})"
        self._load()
        self._bound_work()

    def _load(self) -> None:
        for side, number in (("l", "left_row"), ("r", "right_row")):
            columns = {side + name.removeprefix(side): column.for_duckdb for name, column in self.case.columns[side].items()}
            columns = {name: values for name, values in columns.items() if name[1] != "p"}
            self.db.register(side, Rows(pa.table({number: np.arange(self.case.rows[side], dtype=np.uint64), **columns})))

    def _has_plain_in(self) -> bool:
        """Whether DuckDB's `IN` applies. It has no `nulls_equal`, and looks inside nested values for NULLs."""
        case = self.case
        return case.nulls_equal == [False] and not pa.types.is_nested(case.columns["l"][case.keys["l"][0]].values.type)

    def _bound_work(self) -> None:
        """Shortens the inputs until the pairs that either engine looks at are few enough."""
        case = self.case
        most_pairs = 4 * max(case.most_rows, 5 * SMALL)
        while (pairs := case.rows["l"] * case.rows["r"]) > most_pairs:
            is_three_valued = case.how in ("mark", "not-in") and not case.options.get("exists")
            if is_three_valued and (case.options["condition"] or not self._has_plain_in()) and pairs > 200 * most_pairs:
                pairs //= 200
            elif case.keys["l"]:
                counts = {side: f"(SELECT COLUMNS('^{side}k'), count(*) AS n FROM {side} GROUP BY ALL) {side}" for side in "lr"}
                pairs = self._value(f"SELECT sum(l.n * r.n) FROM {counts['l']} JOIN {counts['r']} ON {self.keys}") or 0
            if pairs <= most_pairs:
                return
            side = case.rng.choice("lr")
            case.shorten(side, max(case.rows[side] * most_pairs // (2 * pairs), case.rows[side] // 30))
            self._load()

    def _value(self, sql: str) -> int | None:
        return self.db.execute(sql).fetchall()[0][0]

    def _mark(self) -> str:
        exists = f"EXISTS (FROM r WHERE {self.on})"
        if self.case.options.get("exists"):
            return exists
        if self._has_plain_in():
            return f"lk0 IN (SELECT rk0 FROM r WHERE {self.condition})"
        might_match = f"EXISTS (FROM r WHERE ({self.keys}) IS NULL AND ({self.condition}))"
        return f"CASE WHEN {exists} THEN true WHEN {might_match} THEN NULL ELSE false END"

    def _joined(self) -> str:
        match self.case.how:
            case "semi" | "anti" as how:
                return f"FROM l {how} JOIN r ON {self.on}"
            case "right-semi" | "right-anti" as how:
                return f"FROM r {how.removeprefix('right-')} JOIN l ON {self.on}"
            case "mark":
                return f"SELECT *, {self._mark()} AS mark FROM l"
            case "not-in":
                return f"FROM l WHERE NOT ({self._mark()})"
            case how:
                return f"FROM l { {'single': 'left', 'cross': 'inner'}.get(how, how) } JOIN r ON {self.on}"

    def has_second_match(self) -> bool:
        return bool(self._value(f"SELECT count(*) > count(DISTINCT left_row) FROM l JOIN r ON {self.on}"))

    def result(self) -> pa.Table:
        """The output in the order of `ordered`, as `comparable` columns. It has at least the case's own."""
        case = self.case
        numbers = {side: {"l": "left_row", "r": "right_row"}[side] for side in SHOWN[case.how]}
        wanted = ", ".join([*numbers.values()] + ["mark"] * (case.how == "mark"))
        found = self.db.sql(f"SELECT {wanted} FROM ({self._joined()}) WHERE {case.options['filter'] or 'true'}")
        rows = found.to_arrow_table().sort_by([(number, "ascending") for number in numbers.values()])
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for side, number in numbers.items():
            for name in case.columns[side].keys() & case.output:
                values = comparable(case.columns[side][name].values).take(rows[number])
                if name not in columns or case.how == "right":
                    columns[name] = values
                elif case.how == "full":
                    columns[name] = pc.coalesce(columns[name], values)
        return pa.table(columns)
