"""Tables of results, as people and their tools write them."""

import pytest

from tiletune.backends.replay import recording
from tiletune.backends.replay.reading import load
from tiletune.common.errors import InputError

# Each of these says that bx=32 takes 1.5 ms, and bx=1024 takes 0.25 ms.
SAME = [
    "bx,time (us)\n32,1500\n1024,250",
    "bx,Time [\u00b5s]\n32,1500\n1024,250",
    "bx,time_ns\n32,1.5e6\n1024,250000",
    "bx,time/s\n32,.0015\n1024,2.5E-04",
    "bx,time in microseconds\n32,1500\n1024,250",
    "bx,kernelTimeUs\n32,1500\n1024,250",
    "bx,latency_ms\n32,1.5\n1024,.25",
    "bx,time\n-,[us]\n32,1500\n1024,250",
    "```\nbx,time_ms\n32,1.5\n1024,.25\n```",
    "bx,ms\n32,1.5\n1024,.25",
    "bx,time\n32,1.5 ms\n1024,250us",
    "bx,time_ms\n32,1.5\n1024,250 \u03bcs",
    "bx,time,unit\n32,1.5,ms\n1024,250,us",
    "bx,time_unit,real_time\n32,us,1500\n1024,ns,250000",
    "bx,time_us,time_ms\n32,1500,1.5\n1024,250,.25",
    "bx,min_ms,time_ms,std_ms\n32,1,1.5,.1\n1024,.2,.25,.1",
    "bx,GFLOP/s,time\n32,10,1.5\n1024,60,.25",
    'bx,time_us\n32,"1,500.0"\n"1,024",250',
    'bx,time_ms\n32,"1,5"\n1024,"0,25"',
    "bx\ttime_us\n32\t1,500\n1,024\t250.0",
    "bx;time_us\n32;1.500\n1.024;250,0",
    "bx;time_ms\n32;1,500\n1 024;0,250",
    "bx;time_ns\n32;1'500'000\n1024;250\u202f000",
    "bx;time_ns\n32;15,00,000\n1024;2,50,000",
    ",bx,time_ms\n7,32,1.5\n3,1024,.25",
    ",Unnamed: 0,bx,time_ms\n0,0,32,1.5\n1,1,1024,.25",
    '"","bx","time_ms"\n"1",32,1.5\n"2",1024,.25',
    "#,bx,time_ms\n1,32,1.5\n2,1024,.25",
    "index,bx,time_ms\n0,32,1.5\n1,1024,.25",
    "# bx,time_ms\n3.2e+01,1.5e+00\n1.024e+03,2.5e-01",
    "bx,time_ms\n# first, the small one\n32,1.5\n#64,0.1\n1024,.25",
    "Kernel, time\nbx,time_ms\n32,1.5\n1024,.25",
    "[draft]\nsep=;\nbx;time_ms\n32;1,5\n1024;0,25",
    "| bx | time_ms |\n|---:|:---|\n| 32 | 1.5 |\n| 1024 | .25 |",
    "bx,time_ms\n32,1.5\n\ufeffbx,time_ms\n1024,.25",
    "bx,time_ms,correct,note\n32,1.5,TRUE,no error\n1024,.25,yes,",
]
OTHERS = {
    "bx\ttime_ms\n32\t1,234\n64\t987.5": [({"bx": 32}, 1234), ({"bx": 64}, 987.5)],
    "bx;time_ms\n32;1,234\n64;2,345": [({"bx": 32}, 1.234), ({"bx": 64}, 2.345)],
    "mode,time_ms\n#pragma unroll,.1\nnone,.5": [
        ({"mode": "#pragma unroll"}, 0.1),
        ({"mode": "none"}, 0.5),
    ],
    "mode,time_ms\n#a,.1\n'# b,.5": [({"mode": "#a"}, 0.1), ({"mode": "# b"}, 0.5)],
    'tile,time\n"128,256",.1\n"256,128",.5': [
        ({"tile": "128,256"}, 0.1),
        ({"tile": "256,128"}, 0.5),
    ],
    "tile\ttime\n16,16\t.1\n8\t.5": [({"tile": "16,16"}, 0.1), ({"tile": 8}, 0.5)],
    "alpha;time\n0,5;1\n1,0;2": [({"alpha": 0.5}, 1), ({"alpha": 1}, 2)],
    "side,time\n'L',1": [({"side": "'L'"}, 1)],
    "NS,sleep_ns,time_ms\n2,100,1": [({"NS": 2, "sleep_ns": 100}, 1)],
    "time,tile_r,tile_s\n1,3,3\n2,3,5": [
        ({"tile_r": 3, "tile_s": 3}, 1),
        ({"tile_r": 3, "tile_s": 5}, 2),
    ],
    "valid,bx,time\n0,8,1\n1,8,2": [({"valid": 0, "bx": 8}, 1), ({"valid": 1, "bx": 8}, 2)],
    "bx,time,correct\n8,1,0\n16,2,1": [({"bx": 8}, "wrong_result"), ({"bx": 16}, 2)],
    "bx,time,__error__\n8,,": [({"bx": 8}, "runtime_failed")],
    "bx,passed,time\n8,False,1": [({"bx": 8}, "wrong_result")],
    "bx,time,status\n8,1,Wrong Result\n16,,failed": [
        ({"bx": 8}, "wrong_result"),
        ({"bx": 16}, "runtime_failed"),
    ],
    "kind,time,status\nb,,runtime\na,1,ok": [({"kind": "b"}, "runtime_failed"), ({"kind": "a"}, 1)],
    "bx,time,__error__\n8,,CompilationFailedConfig\n9,,InvalidConfig\n16,2,": [
        ({"bx": 8}, "compile_failed"),
        ({"bx": 16}, 2),
    ],
}
REFUSED = {
    "bx\ttime_ms\n32\t1,234\n64\t987": "line 2: time_ms is '1,234', which may be 1234 or 1.234",
    "bx;time_ms\n32;987\n64;1.234": "line 3: time_ms is '1.234', which may be 1.234 or 1234",
    "bx;time_ms\n8;1.5\n16;2,5\n32;1,234": "line 4: time_ms is '1,234', which may be",
    "bx\ttime_ms\n32\t1\n1,024\t2": "line 3: bx is '1,024', which may be",
    "bx,time (cycles)\n32,1": "'time (cycles)' is not understood",
    "bx,time\n32,1 min": "line 2: time is '1 min'",
    "bx,time,unit\n32,1,cycles": "line 2: 'cycles' is no unit of time",
    "bx,time,unit\n32,1,us\n64,2,": "line 3: the time has no unit",
    "bx,time_ms,unit\n32,1,us": "line 2: unit is 'us', and the time's heading disagrees",
    "bx,duration\n32,1": "line 2: duration is '1' without a unit",
    "All in microseconds\nbx,time\n32,1": "the file speaks of 'microseconds'",
    "bx,time\n32,1 us\n64,2": "line 3: time is '2' without a unit",
    "bx,time_ms\n,us\n32,1": "the column 'time_ms' has the unit 'us' below it",
    "bx,time\n#REF!,1\n32,2": "line 2: bx is '#REF!', which stands for a missing value",
    "bx,time\nNaN,1\n32,2": "line 2: bx is 'NaN', which stands for a missing value",
    "bx,mean_us,min_us\n32,2,1": "'mean_us' and 'min_us' could each be the time",
    "bx,time,result\n32,1,FAILED": "line 2: result is 'FAILED', which may mean that",
    "bx,time,error\n32,1,out of memory": "line 2: error is 'out of memory'",
    "bx,time,correct\n32,1,yes\n64,1,perhaps": "line 3: correct is 'perhaps'",
    "bx,time,correct\n32,1,yes\n64,1,": "line 3: correct is ''",
    "bx,time,energy\n32,1,0.5\n32,2,0.7": "two different results for bx=32",
    "bx,time\n32,1\n64,3\nAverage,2": "line 4: 'Average' seems to start a summary",
    "mode,time\na,1\n# b,2": "line 3: '# b' may start a comment or be a value",
    ",bx,time\nfast,32,1": "line 2 has a value in a column without a heading: 'fast'",
    "16,2\nbx,time\n32,1": "line 1 holds numbers, and stands above the header",
    'bx,time,note\n32,1,"fine\n64,.5,good\n': "line 2 opens a quote that is never closed",
    "bx,time\n32,1e999": "line 2: a config that passed needs a time above 0",
    "bx,time,shape\n32,1,8x": "line 2: Bad shape",
    "time" + ",a" * 1000: "at most 1,000 columns",
}


def read(folder, text):
    (folder / "table.csv").write_text(text)
    (found,) = load(folder / "table.csv")
    return [(row.config, row.time_ms or row.status) for row in found.by_key.values()]


@pytest.mark.parametrize("text", SAME, ids=ascii)
def test_units_numbers_and_layouts(folder, text):
    assert repr(read(folder, text)) == "[({'bx': 32}, 1.5), ({'bx': 1024}, 0.25)]"


@pytest.mark.parametrize("text", OTHERS, ids=ascii)
def test_values_and_failures(folder, text):
    assert read(folder, text) == OTHERS[text]


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: ascii(text[:40]))
def test_what_is_not_understood_is_named(folder, text):
    with pytest.raises(InputError, match=r"table\.csv") as caught:
        read(folder, text)
    assert REFUSED[text] in str(caught.value)


def test_costs_have_units_and_other_columns_are_kept_as_notes(folder, caplog):
    (folder / "table.csv").write_text(
        "bx,time,compile (s),benchmark_time,GB/s,regs\n8,1,2,3,4.5,64"
    )
    with caplog.at_level("INFO", "tiletune"):
        (row,) = load(folder / "table.csv")[0].rows
    assert (row.build_ms, row.measure_ms, row.log) == (2000, 3, "GB/s=4.5, regs=64")
    assert "no parameters: GB/s, regs" in caplog.text


def test_too_many_rows_are_refused_before_any_is_read(folder, monkeypatch):
    monkeypatch.setattr(recording, "MAX_RESULTS", 2)
    assert len(read(folder, "bx,time\n1,1\n2,1\n")) == 2
    with pytest.raises(InputError, match="at most 2 results"):
        read(folder, "bx,time\n1,fast\n2,1\n3,1\n")
