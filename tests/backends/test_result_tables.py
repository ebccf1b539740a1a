"""Tables of results, as people and their tools write them."""

import pytest

import tiletune
from tests.command import call_json
from tiletune.backends.replay import recording
from tiletune.backends.replay.headings import EXPORTED_COLUMNS
from tiletune.backends.replay.reading import load
from tiletune.common.errors import InputError
from tiletune.workloads.loading import rebuild_workload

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
    "bx,time_ms\n# converted from microseconds\n32,1.5\n1024,.25",
    "bx,time,uom\n32,1500,us\n1024,.25,ms",
    "bx,Unit of measure,time\n32,[us],1500\n1024,[us],250",
    "bx,wall (us)\n32,1500\n1024,250",
    "bx,wall clock (us)\n32,1500\n1024,250",
    "bx,us/iter\n32,1500\n1024,250",
    "bx,time_us_median\n32,1500\n1024,250",
    "bx,std_ms,baseline_ms,time_ms\n32,.1,2,1.5\n1024,.2,2,.25",
    "time_us,bx,std_us,p95 (us)\n1500,32,10,1600\n250,1024,20,300",
    "bx,cublas_ms,max_abs_err,occupancy,time_ms\n32,2.5,1e-6,.5,1.5\n1024,2.5,0,75%,.25",
    "bx\ttime_us\tGB/s\n32\t1.500\t1.212,5\n1024\t250\t2.020,25",
    'bx,time_ms,block\n32,1.500,"16,8"\n1024,0.250,"32,4"',
    "| `bx` | **time_ms** |\n|---|---|\n| **32** | *1.5* |\n| **`1024`** | .25 |",
    "index,bx,time_ms\n7,32,1.5\n3,1024,.25",
    "...1,bx,time_ms\n1,32,1.5\n2,1024,.25",
    '"","X","bx","Time..us."\n"1",1,32,1500\n"2",2,1024,250',
    '"bx"\t"time_ms"\n"1"\t32\t1.5\n"2"\t1024\t.25',
    '"bx" "time_ms"\n"1" 32 1.5\n"2" 1024 .25',
]
OTHERS = {
    "precision,time_ms,__error__\ns,,": [({"precision": "s"}, "runtime_failed")],
    "config.valid,bx,time\n0,8,1": [({"valid": 0, "bx": 8}, 1)],
    "config.pool,time\nnone,1\nmax,2": [({"pool": "none"}, 1), ({"pool": "max"}, 2)],
    "ns_tile,tolerance,time_ms\n8,0,1\n8,0.5,2": [
        ({"ns_tile": 8, "tolerance": 0}, 1),
        ({"ns_tile": 8, "tolerance": 0.5}, 2),
    ],
    "size_kb,time\n'16 kb,1\n1 mb,2": [({"size_kb": "16 kb"}, 1), ({"size_kb": "1 mb"}, 2)],
    "bx\ttime_ms\n32\t1,234\n64\t987.5": [({"bx": 32}, 1234), ({"bx": 64}, 987.5)],
    "mode,time_ms\n#pragma unroll,.1\nnone,.5": [
        ({"mode": "#pragma unroll"}, 0.1),
        ({"mode": "none"}, 0.5),
    ],
    "mode,time_ms\n'#a,.1\n'# b,.5\n# c,.2": [({"mode": "#a"}, 0.1), ({"mode": "# b"}, 0.5)],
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
    "mode,time_ms\nns,1\nus,2": [({"mode": "ns"}, 1), ({"mode": "us"}, 2)],
    "bx,config.sleep_ms,time_ms\n8,.5,1\n8,1.5,2": [
        ({"bx": 8, "sleep_ms": 0.5}, 1),
        ({"bx": 8, "sleep_ms": 1.5}, 2),
    ],
    "std,bounds_check,two_pass,time\nc++17,0,0,1": [
        ({"std": "c++17", "bounds_check": 0, "two_pass": 0}, 1)
    ],
    "op,time\nSum,1\nMax,3\nMean,2": [({"op": "Sum"}, 1), ({"op": "Max"}, 3), ({"op": "Mean"}, 2)],
    "by,time\nnear,1\ncubic,3\n'average,5": [
        ({"by": "near"}, 1),
        ({"by": "cubic"}, 3),
        ({"by": "average"}, 5),
    ],
    "by,time\na,1\nb,3\n'Total,4": [({"by": "a"}, 1), ({"by": "b"}, 3), ({"by": "Total"}, 4)],
    "bx,time\n8,1.234\n16,2": [({"bx": 8}, 1.234), ({"bx": 16}, 2)],
    "block,time\n64 128,1\n16 16,2": [({"block": "64 128"}, 1), ({"block": "16 16"}, 2)],
    "| type | time |\n| `float*` | 1 |": [({"type": "float*"}, 1)],
    "bx,time\nauto,1\n8,2\nNone,3": [({"bx": "auto"}, 1), ({"bx": 8}, 2), ({"bx": "None"}, 3)],
    "bx,time\n8,1\n'auto,2": [({"bx": 8}, 1), ({"bx": "auto"}, 2)],
    "config.bx,time\n8,1\nauto,2": [({"bx": 8}, 1), ({"bx": "auto"}, 2)],
    "X,Y,time\n8,1,1\n16,2,2": [({"X": 8, "Y": 1}, 1), ({"X": 16, "Y": 2}, 2)],
    "config.rank,time\n1,1\n2,2": [({"rank": 1}, 1), ({"rank": 2}, 2)],
    "bx,time,exit_status\n8,1,cudaSuccess": [({"bx": 8}, 1)],
    "rc,time\n0,1\n4,2": [({"rc": 0}, 1), ({"rc": 4}, 2)],
    "bx,time,returncode\n8,1,-11\n16,2,0": [({"bx": 8}, "runtime_failed"), ({"bx": 16}, 2)],
    "bx,Exit code,time\n8,139,1\n16,0,2": [({"bx": 8}, "runtime_failed"), ({"bx": 16}, 2)],
    "bx,time,by\n8,failed,Fehler\n16,2,ok": [({"bx": 8}, "runtime_failed"), ({"bx": 16}, 2)],
}
REFUSED = {
    "bx\ttime_ms\n32\t1,234\n64\t987": "line 2: time_ms is '1,234': It may be 1234 or 1.234",
    "bx;time_ms\n32;987\n64;1.234": "line 3: time_ms is '1.234': It may be 1.234 or 1234",
    "bx;time_ms\n8;1.5\n16;2,5\n32;1,234": "line 4: time_ms is '1,234': It may be",
    "bx\ttime_ms\n32\t1\n1,024\t2": "line 3: bx is '1,024': It may be",
    "bx,time (cycles)\n32,1": "Pass --time-column",
    "bx,time\n32,1 min": "line 2: time is '1 min'",
    "bx,time,unit\n32,1,cycles": "Its unit is in doubt",
    "bx,time,unit\n32,1,us\n64,2,": "Its unit is in doubt",
    "bx,time_ms,unit\n32,1,us": "disagrees with the unit 'us' in its row",
    "bx,duration\n32,1": "line 2: duration is '1': Its unit is in doubt",
    "bx,time\n32,1 us\n64,2": "line 3: time is '2': Its unit is in doubt",
    "bx,time_ms\n,us\n32,1": "line 2: A parameter has no value",
    "bx,time\n#REF!,1\n32,2": "line 2: bx is '#REF!': That is no plain number",
    "bx,time\nNaN,1\n32,2": "line 2: bx is 'NaN': That is no plain number",
    "bx,mean_us,min_us\n32,2,1": "'mean_us' and 'min_us' could each be the time",
    "bx,time,result\n32,1,FAILED": "line 2: result is 'FAILED', which may mean that",
    "bx,time,error\n32,1,out of memory": "line 2: error is 'out of memory'",
    "bx,time,correct\n32,1,yes\n64,1,perhaps": "line 3: correct is 'perhaps'",
    "bx,time,correct\n32,1,yes\n64,1,": "line 3: correct is ''",
    "bx,time,energy\n32,1,0.5\n32,2,0.7": "two different results for bx=32",
    "bx,time\n32,1\n64,3\nAverage,2": "line 4: 'Average' seems to start a summary",
    ",bx,time\nfast,32,1": "line 2 has a value in a column without a heading: 'fast'",
    "16,2\nbx,time\n32,1": "line 1 holds numbers above the header",
    'bx,time,note\n32,1,"fine\n64,.5,good\n': "line 2 opens a quote that is never closed",
    "bx,time\n32,1e999": "line 2: a config that passed needs a time above 0",
    "bx,time,shape\n32,1,8x": "Bad shape '8x'",
    "A100, microseconds\nbx,time\n32,1": "Its unit is in doubt",
    "bx,time\n32,1\n# the timer reports us": "Its unit is in doubt",
    "bx,time,note\n32,1,\n64,2,in us": "Its unit is in doubt",
    "bx,time,compile_time,compile_unit\n32,1,2,s": "Its unit is in doubt",
    "bx,time_ms\n32,1\n# all times in us": "'us' disagrees with the heading 'time_ms'",
    "times in ns\nbx,time\n32,1\n# times in us": "Its unit is in doubt",
    "bx,time\n32,1\n# all times in cycles": "Its unit is in doubt",
    "bx,time,uom\n32,1,cycles": "Its unit is in doubt",
    "bx,time_ms,uom\n32,1,us": "disagrees with the unit 'us' in its row",
    "bx,time,wall (us)\n32,1500,1600": "Its unit is in doubt",
    "bx,baseline (us)\n32,1": "Pass --time-column",
    "bx,std_ms,time_ms\n32,.1,1\n32,.2,2": "two different results for bx=32",
    "bx,time,agrees\n32,1,false\n64,2,true": "line 2: agrees is 'false', which may mean that",
    "bx,time,allclose\n32,1,nej\n64,2,ja": "line 2: allclose is 'nej'",
    "mode,time\nnaive,1\ntiled,3\nTotal,4": "line 4: 'Total' seems to start a summary",
    "mode,time\nNaive,1\nTiled,3\nAverage,7": "line 4: 'Average' seems to start a summary",
    "mode,time\nnaive,1\ntiled,2.34\navg,1.7": "line 4: 'avg' seems to start a summary",
    "mode,time\nnaive,1\ntiled,3\nMin,1\nMax,3": "line 4: 'Min' seems to start a summary",
    "mode,time\na,1\nb,3\nSubtotal,4\nc,1\nd,1": "line 4: 'Subtotal' seems to start a summary",
    "op,time\nsum,1\nmax,3\nTotal (2 runs),4": "seems to start a summary",
    "bx,mode,time\n8,a,1\n16,b,3\n12,Average,2": "line 4: 'Average' seems to start a summary",
    "bx,time,note\n8,1,\n16,3,\n24,4,Total": "line 4: 'Total' seems to start a summary",
    "bx;time_us;GB/s\n8;1.500;12,5\n16;2.500;7,5": "line 2: time_us is '1.500': It may be",
    "mode,time\nnaive,1\ntiled,3\nmean,7": "line 4: 'mean' seems to start a summary",
    "|bx|time|\n|8|1|\n|**Total**|1|": "line 3: 'Total' seems to start a summary",
    "bx,time_ms\n32,1.5\nall times in ms": "line 3: bx is 'all times in ms': That is no plain",
    "by,time_ms\na,1.5\nall times in ms": "line 3: The time is ''. Write failed there, or #",
    "bx,time\n8,1\n16,3\nAll,2": "line 4: bx is 'All': That is no plain number",
    "bx;time\n8;1\n16;3\n\u00d8;2": "line 4: bx is '\u00d8': That is no plain number",
    "bx,time\n1K,1\n16,3": "line 2: bx is '1K': That is no plain number",
    "block;time\n64 128;1,5\n128 256;2": "Write one number without spaces, or put '",
    "device,bx,time\nA100,8,1\n,16,2\nH100,32,3": "line 3 has no device. Fill it in",
    "shape,bx,time\n8x8,8,1\n,16,2": "line 3 has no shape. Fill it in",
    "bx;time;korrekt\n8;1;ja\n16;2;nein": "line 3: korrekt is 'nein', which may mean that",
    "bx;time;Bemerkung\n8;1;ok\n16;2;Fehler": "line 3: Bemerkung is 'Fehler', which may mean",
    "bx,time,matches torch\n8,1,:+1:\n16,2,:-1:": "line 2: matches torch is ':+1:'",
    "bx,time,rc\n8,1,0\n16,2,1": "line 3: rc is '1', which may mean that",
    'bx,time\n"1,280",1\nNaN,2': "line 3: bx is 'NaN': That is no plain number",
    "X,bx,time\n1,8,1\n2,16,2": "X may number the rows. Remove it, or name it config.X",
    '"bx","time"\n"8","1","5"': "line 2 has a value in a column without a heading: '5'",
    "mode,time_ms\n#a,.1\nb,.5": "line 2: '#a' may start a comment or be a value",
    "valid,bx,time\n0,8,1\n1,8,2": "name the column that tells them apart config.NAME",
    "bx,sleep_ms,time_ms\n8,.5,1\n8,1.5,1": "two different results for bx=8",
    "bx,check,time\n8,0,1": "check fails every row. Name it correct, or config.check",
    f"bx,{','.join(EXPORTED_COLUMNS)}\nMean,1.5": "line 2: It has no status",
    "size_kb,time\n16 kb,1": "line 2: size_kb is '16 kb': That is no plain number",
    "GB/s,time\n8,1": "No column is a parameter",
    "time" + ",a" * 1000: "at most 1,000 columns",
}

# With the hints, each of these says what those in SAME say. Without them, each is refused.
CURED = {
    "bx,time\n32,1500\n1024,250\n# all times in us": {"unit": "us"},
    "bx,time\n# unit: us\n32,1500\n1024,250": {"unit": "us"},
    "ALL TIMES IN US\nbx,latency\n32,1500\n1024,250": {"unit": "us"},
    "(times in s)\ntime,bx\n.0015,32\n.00025,1024": {"unit": "seconds"},
    "bx,time,note\n32,1500,all times in us\n1024,250,": {"unit": "us"},
    "bx,time,all times in us\n32,1500,\n1024,250,": {"unit": "us"},
    "bx,time\n32,1.5\n1024,.25\n# took 30 seconds": {"unit": "ms"},
    "bx,time,scale\n32,.0015,s\n1024,.00025,s": {"unit": "s"},
    "bx,time,wall (us)\n32,1.5,1600\n1024,.25,300": {"unit": "ms"},
    "bx,cpu_time_us,gpu_time_us\n32,1600,1500\n1024,300,250": {"time_column": "GPU_time_us"},
    "bx,cpu_time,gpu_time\n32,1600,1500\n1024,300,250": {"time_column": "gpu_time", "unit": "us"},
    "bx,Dauer\n32,1500\n1024,250": {"time_column": "Dauer", "unit": "us"},
    "bx;time_ms;GB/s\n32;1,500;7,5\n1024;250 us;3,5": {"decimal": ","},
    "bx;time_us\n32;1.500\n1024;250": {"decimal": ","},
    "bx\ttime_us\n32\t1,500\n1,024\t250": {"decimal": "."},
    "bx\ttime_us\n32\t1.500\n1024\t250": {"decimal": ","},
    "bx,time_us\n32,1.500\n1024,250": {"decimal": ","},
    'bx,time_ns,GB/s\n32,1500 us,"12,5"\n1024,250.000,"7,5"': {"decimal": ","},
    "bx,time,note\n32,1500,in Mikrosekunden\n1024,250,": {"unit": "us"},
}


def read(folder, text, **hints):
    (folder / "table.csv").write_text(text)
    (found,) = load(folder / "table.csv", hints=recording.TableHints(**hints))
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


def test_costs_have_units_and_other_columns_are_kept(folder, caplog):
    (folder / "table.csv").write_text(
        "bx,time,compile (s),benchmark_time,GB/s,regs,host\n8,1,2,3,4.5,64,node7"
    )
    with caplog.at_level("INFO", "tiletune"):
        (row,) = load(folder / "table.csv")[0].rows
    assert (row.build_ms, row.measure_ms, row.log) == (2000, 3, "host=node7")
    assert row.metrics == {"GB/s": 4.5, "regs": 64}
    assert "metrics or notes: GB/s, regs" in caplog.text


@pytest.mark.parametrize("layout", ["bx,time,{}", "bx,{},time", "time,bx,{}", "bx,time,status,{}"])
@pytest.mark.parametrize(
    ("heading", "wrong", "right"),
    [
        ("allclose", "False", "True"),
        ("matches_reference", "0", "1"),
        ("Passed?", "no", "yes"),
        ("valid", "F", "T"),
        ("outputCorrect", "FALSCH", "WAHR"),
        ("check", "\u2717", "\u2713"),
        ("result", "FAIL", "PASS"),
        ("has_nan", "true", "false"),
        ("mismatches", "17", "0"),
        ("matches torch", ":x:", ":white_check_mark:"),
        ("correct", "nein", "ja"),
    ],
)
def test_a_row_that_failed_its_check_is_a_wrong_result(folder, layout, heading, wrong, right):
    rows = [
        layout.replace("bx", bx).replace("time", time).replace("status", "ok").format(cell)
        for bx, time, cell in (("8", "1", wrong), ("16", "2", right))
    ]
    text = "\n".join([layout.format(heading), *rows])
    assert read(folder, text) == [({"bx": 8}, "wrong_result"), ({"bx": 16}, 2)]


@pytest.mark.parametrize("text", CURED, ids=ascii)
def test_a_refusal_names_the_flag_that_cures_it(folder, text):
    flag = next(iter(CURED[text])).replace("_", "-")
    with pytest.raises(InputError, match=f"--{flag}"):
        read(folder, text)
    assert repr(read(folder, text, **CURED[text])) == "[({'bx': 32}, 1.5), ({'bx': 1024}, 0.25)]"


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ({"unit": "us"}, "'us' disagrees with the heading 'time_ms'"),
        ({"unit": "cycles"}, "'cycles' is no unit of time"),
        ({"time_column": "bz"}, "Unknown time column 'bz'"),
        ({"decimal": ";"}, "The decimal mark is"),
    ],
)
def test_a_wrong_hint_is_refused(folder, hints, cause):
    with pytest.raises(InputError, match=cause):
        read(folder, "bx,time_ms\n8,1", **hints)


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("bx,time (10^-6 s)\n8,1", "time (10^-6 s)", "Its unit is in doubt. Pass --unit"),
        ("bx,time_ms,,bx,time_ms\n8,1,,16,2", "time_ms", "side by side below one another"),
        ("   bx  time_ms\n0   8      1.5", "time_ms", r"separated by commas.*or bars\.$"),
    ],
)
def test_naming_the_time_settles_no_other_doubt(folder, text, column, cause):
    with pytest.raises(InputError, match=cause):
        read(folder, text, time_column=column)


def test_a_scaled_unit_can_be_given(folder):
    text = "bx,time (10^-6 s)\n8,1500"
    assert read(folder, text, time_column="time (10^-6 s)", unit="us") == [({"bx": 8}, 1.5)]


def test_a_row_may_say_that_it_has_no_shape(folder):
    (folder / "table.csv").write_text("shape,bx,time\n8x8,8,1\n',16,2")
    assert [each.problem.shape for each in load(folder / "table.csv")] == [(8, 8), ()]


def test_a_given_unit_covers_the_costs(folder):
    (folder / "table.csv").write_text("bx,time,compile_time,bench_ms\n8,1,2,3\n# all times in s")
    (row,) = load(folder / "table.csv", hints=recording.TableHints(unit="s"))[0].rows
    assert (row.time_ms, row.build_ms, row.measure_ms) == (1000, 2000, 3)


def test_import_and_replay_take_the_same_hints(folder):
    (folder / "t.csv").write_text("bx;shape;Dauer\n32;8;1.500\n64;8;250")
    flags = ("--unit", "us", "--time-column", "Dauer", "--decimal", ",")
    (imported,) = call_json("import", "t.csv", *flags)
    assert (imported["best_ms"], imported["best_config"]) == (0.25, {"bx": 64})
    replayed = call_json("tune", "t.csv", *flags)
    assert sorted(each["time_ms"] for each in replayed["trials"]) == [0.25, 1.5]
    again = rebuild_workload(tiletune.best(kind="replayed")[0].setup)
    assert [row.time_ms for row in again.rows] == [1.5, 0.25]


def test_too_many_rows_are_refused_before_any_is_read(folder, monkeypatch):
    monkeypatch.setattr(recording, "MAX_RESULTS", 2)
    assert len(read(folder, "bx,time\n1,1\n2,1\n")) == 2
    with pytest.raises(InputError, match="at most 2 rows"):
        read(folder, "bx,time\n1,fast\n2,1\n3,1\n")
