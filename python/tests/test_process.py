"""Threads, signals, forks and exits. Most run in a Python of their own."""

import subprocess
import sys
import textwrap
import threading
import weakref

import numpy as np
import pyarrow as pa
import pytest

import keyweld

PRELUDE = """
import os, signal, threading, time
import keyweld, numpy as np, pyarrow as pa
keys = pa.table({"k": np.arange(200_000)})
def endless(pause=0):
    while True:
        time.sleep(pause)
        yield from keys.to_batches()
"""


def run(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


SOURCES = ["endless(0.01)", "pa.RecordBatchReader.from_batches(keys.schema, endless(0.01))"]


@pytest.mark.parametrize("source", SOURCES)
def test_exit_with_a_join_half_read(source):
    script = f"""
        reader = pa.RecordBatchReader.from_stream(keyweld.join({source}, keys, on="k"))
        print(reader.read_next_batch().num_rows > 0)
    """
    assert run(script) == "True"


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("read", ["pa.table(joined)", "list(joined.batches())"])
def test_exit_while_a_daemon_thread_reads(source, read):
    script = f"""
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        joined = keyweld.join({source}, keys, on="k", how="anti", build="right")
        threading.Thread(target=lambda: {read}, daemon=True).start()
        while joined.stats["left_rows"] == 0:
            time.sleep(0.01)
        np.slow_exit = SlowExit()
        print("exit")
    """
    assert run(script) == "exit"


DUCKDB = '__import__("duckdb").connect(config={"threads": 8}).sql("SELECT count(*) FROM joined").fetchall()'


@pytest.mark.parametrize("read", ["pa.table(joined)", "list(joined.batches())", DUCKDB])
@pytest.mark.parametrize(
    "join",
    [
        'keyweld.join(keys, keys, how="cross", condition="left.k + right.k < 0")',
        'keyweld.join(endless(), keys, on="k", how="anti")',
    ],
)
def test_ctrl_c(join, read):
    script = f"""
        joined = {join}
        def interrupt():
            while joined.stats["left_rows"] == 0:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            try:
                {read}
            finally:
                time.sleep(0.01)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(script) == "interrupted"


def test_a_forked_child_joins_again():
    script = """
        def count():
            return sum(map(len, keyweld.join(keys, keys, on="k", threads=2).batches()))
        count()
        if os.fork() == 0:
            os._exit(count() != 200_000)
        print(os.wait()[1], count())
    """
    assert run(script) == "0 200000"


def test_arrays_are_released_on_the_reading_thread():
    threads = []

    def batches():
        for _ in range(20):
            values = np.arange(100_000)
            weakref.finalize(values, lambda: threads.append(threading.get_ident()))
            yield pa.record_batch({"k": values})

    first = keyweld.join(batches(), batches(), on="k", how="semi", threads=2)
    second = keyweld.join(first, pa.table({"k": [5]}), on="k", threads=2, select=[])
    assert sum(map(len, second.batches())) == 20
    assert threads == [threading.get_ident()] * 40


def test_dropping_a_reader_closes_the_generator():
    closed = []

    def endless():
        try:
            while True:
                yield pa.table({"k": np.arange(100_000)})
        finally:
            closed.append(True)

    reader = pa.RecordBatchReader.from_stream(keyweld.join(endless(), pa.table({"k": [1]}), on="k"))
    reader.read_next_batch()
    reader.close()
    assert closed


def test_exit_while_a_generator_is_stuck():
    script = """
        def stuck():
            yield keys
            yield from endless(1.5)
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(1)
        threading.Thread(target=keyweld.build, args=(stuck(), "k"), daemon=True).start()
        time.sleep(0.1)
        np.slow_exit = SlowExit()
    """
    assert run(script) == ""


def test_the_longest_chain_on_a_small_stack():
    script = """
        import json
        few = keys.slice(0, 3)
        def check():
            joined = few
            for _ in range(1023):
                joined = keyweld.join(joined, few, on="k")
            try:
                keyweld.join(joined, few, on="k")
            except keyweld.Error as error:
                print("at most 1024 tables" in str(error))
            print(joined.to_arrow().num_rows, joined.stats["output_rows"])
            print(joined.explain().count("HASH_JOIN"), len(json.loads(joined.explain(analyze=True, json=True))["subplans"]))
        threading.stack_size(256 << 10)
        threading.Thread(target=check).start()
    """
    assert run(script).split() == ["True", "3", "3", "1023", "63"]


def test_tables_built_from_probes_of_the_last_have_no_limit():
    few = pa.table({"k": [1, 2]})
    table = keyweld.build(few, on="k")
    for _ in range(1100):
        table = keyweld.build(table.probe(table.probe(few)), on="k")
    joined = table.probe(few)
    assert joined.explain().count("HASH_JOIN") < 256
    assert joined.to_arrow().num_rows == 2


def test_a_chain_through_other_streams_has_the_same_limit():
    script = """
        few = keys.slice(0, 3)
        def rows(tables):
            joined = few
            for _ in range(tables - 1):
                joined = pa.RecordBatchReader.from_stream(keyweld.join(joined, few, on="k"))
            return joined.read_all().num_rows
        print(rows(1024))
        try:
            rows(1025)
        except OSError as error:
            print("at most 1024 tables" in str(error))
    """
    assert run(script).split() == ["3", "True"]
