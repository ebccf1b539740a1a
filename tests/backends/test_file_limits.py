"""A file of results that is over a limit is refused before it is parsed."""

import gzip
import tracemalloc

import pytest

from tiletune.backends.replay import documents, reading, recording
from tiletune.common.errors import InputError


def peak_mib_of_refusal(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            reading.load(path)
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("filler", [b"{},", b" ", b"\n", b"[", b"1,1\n"])
def test_a_small_gzip_of_a_large_text_is_never_held(folder, filler):
    packed = gzip.compress(b'{"results": [') + gzip.compress(filler * (1 << 20)) * 200
    (folder / "z.json.gz").write_bytes(packed)
    assert peak_mib_of_refusal(folder / "z.json.gz", "limit") < 10


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_CELLS", "the limit is 1 values"), ("MAX_FILE_MIB", "is 1 MiB")]
)
def test_a_large_file_is_never_held(folder, monkeypatch, limit, cause):
    monkeypatch.setattr(reading, limit, 1)
    (folder / "t.csv").write_bytes(b"1,1\n" * (5 << 20))
    assert peak_mib_of_refusal(folder / "t.csv", cause) < 10


@pytest.mark.parametrize("layout", ['{"results": [%s{}]}', '{"Results": [%s{}]}', "[%s{}]"])
def test_results_are_counted_before_they_are_parsed(folder, layout):
    (folder / "r.json").write_text(layout % ("{}," * 2_100_000))
    # Parsed, they would take 150 MiB.
    assert peak_mib_of_refusal(folder / "r.json", "at most 1,000,000 results") < 100


def test_commas_in_text_and_in_samples_are_no_results(folder, monkeypatch):
    monkeypatch.setattr(documents, "MAX_RESULTS", 5)
    monkeypatch.setattr(recording, "MAX_RESULTS", 5)
    log = '\\"]]}}' + "," * 20 + "\\\\"
    entry = f'{{"bx": 1, "log": "{log}", "time": 1, "times": {[1] * 20}}}'
    (folder / "r.json").write_text(f'{{"tune_params_keys": ["bx"], "cache": {{"1": {entry}}}}}')
    assert len(reading.load(folder / "r.json")[0].rows[0].samples_ms) == 20


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bx,time\n1," + "1" * 1_000_000, "line 2: A line has at most 1,000,000 characters"),
        ("bx,time\n1,1" + "," * 1000, "1,000 columns"),
        ("bx,time\n" + "\n" * 20, "among 15 lines"),
        ('bx,time\n"a' + "\n" * 20_000, "line 2 opens a quote"),
    ],
    ids=["line", "row", "empty lines", "quote"],
)
def test_a_table_of_few_rows_has_limits_too(folder, monkeypatch, text, cause):
    monkeypatch.setattr(recording, "MAX_RESULTS", 5)
    (folder / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        reading.load(folder / "t.csv")
