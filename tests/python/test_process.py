"""How the package shares a process: threads, forks, signals, progress, logging and the command."""

import json
import os
import platform
import pty
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from package_support import assert_same_hits, clustered, python

import ecp
from ecp._progress import reporter

ROWS = clustered(5000, 32)

# Jobs that would run for minutes, on arrays that take no room.
INTERRUPTED = """
    import os, signal, sys, threading, time, ecp, numpy as np
    values = np.random.default_rng(0).integers(256, size=9_000_000, dtype="u1")
    rows = np.lib.stride_tricks.as_strided(values, (8_000_000, 256), (1, 1))
    index = ecp.build(rows[:20_000], "small.ecp")

    def interrupt():
        global sent
        sent = time.monotonic()
        os.kill(os.getpid(), signal.SIGINT)

    # A process started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer needs the GIL, so it fires only if the job has released it.
    threading.Timer(1, interrupt).start()
    try:
        eval("lambda: " + sys.argv[1])()
    except KeyboardInterrupt:
        print(time.monotonic() - sent)
    index.add(rows[20_000])
    assert len(index) == 20_001 and index.search(rows[:50]).ids[7, 0] == 7
    try:
        ecp.open("large.ecp")
    except FileNotFoundError:
        assert len(ecp.build(rows[:100], "large.ecp")) == 100
    else:
        sys.exit("a partial index opened")
"""


@pytest.mark.parametrize(
    "job",
    [
        'ecp.build(rows, "large.ecp", memory="256MiB")',
        "index.add(rows, memory='256MiB')",
        "index.search(rows, effort=100)",
        "index.search(rows, exact=True, threads=1)",
        "[index.search(row, exact=True) for row in rows]",
    ],
)
def test_ctrl_c_stops_a_long_job_and_the_next_call_works(job, tmp_path):
    assert float(python(INTERRUPTED, job, cwd=tmp_path).stdout) < 2


def test_a_forked_child_builds_and_searches_as_its_parent_does(tmp_path):
    script = """
        import os, signal, sys, ecp, numpy as np
        rows = np.random.default_rng(0).standard_normal((5000, 32), dtype="f4")
        index = ecp.build(rows, "parent.ecp")
        expected = [index.search(rows[:count]).ids for count in (1, 5000)]
        writer = index.writer()
        writer.add(rows[:10])
        if os.fork() == 0:
            signal.alarm(30)
            del writer
            for searched in (ecp.build(rows, "child.ecp"), index):
                assert all((searched.search(rows[: len(ids)]).ids == ids).all() for ids in expected)
            sys.exit()
        assert os.wait()[1] == 0
        writer.commit()
        print(ecp.verify("parent.ecp")["rows"])
    """
    assert python(script, cwd=tmp_path).stdout == "5010\n"


def test_threads_share_an_index_while_it_changes(build):
    index = build(ROWS)
    options = {"only": range(5000), "exact": True}
    expected = index.search(ROWS[0], **options)
    with ThreadPoolExecutor(4) as pool:
        searches = [pool.submit(index.search, ROWS[0], **options) for _ in range(100)]
        for _ in range(3):
            index.add(ROWS[:20])
    for search in searches:
        assert_same_hits(search.result(), expected)


def test_progress_reaches_a_callback_on_the_calling_thread(build):
    calls = []
    index = build(iter([ROWS]), progress=lambda *step: calls.append((threading.current_thread(), *step)))
    index.search(ROWS, progress=lambda *step: calls.append((threading.current_thread(), *step)))
    assert {call[0] for call in calls} == {threading.current_thread()}
    finished = [stage for _, stage, done, total in calls if done == total == 5000]
    assert [stage for stage in dict.fromkeys(finished) if stage != "sample"][:2] == ["read", "encode"]
    assert finished[-1] == "search"


def test_an_exception_in_the_callback_stops_the_build(build, tmp_path):
    rows = np.lib.stride_tricks.as_strided(np.resize(ROWS, 2_000_100), (2_000_000, 64), (4, 4))
    with pytest.raises(ZeroDivisionError):
        build(rows, progress=lambda *_: 1 / 0)
    with pytest.raises(FileNotFoundError):
        ecp.open(tmp_path / "0.ecp")


def test_a_bar_is_drawn_on_request_and_not_into_a_log(build, capsys):
    build(ROWS)
    assert capsys.readouterr() == ("", "")
    build(ROWS, progress=True)
    drawn = capsys.readouterr().err
    assert "% " in drawn
    assert drawn.endswith(" \r")


def test_a_bar_is_the_default_in_a_terminal_and_in_a_notebook(monkeypatch):
    assert reporter("auto") is None
    screen, device = pty.openpty()
    with open(screen, "rb"), open(device, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        assert (reporter("auto") is not None, reporter(False)) == (True, None)
    monkeypatch.setattr(sys, "stdout", type("OutStream", (), {"__module__": "ipykernel.iostream"})())
    assert reporter("auto") is not None


def test_the_library_s_log_records_reach_logging(build, caplog):
    build(np.vstack([ROWS[:100], ROWS[:1] * np.nan]), skip_invalid=True)
    assert caplog.record_tuples == [("ecp", 30, "skipped 1 invalid row")]


def test_the_command_runs_without_numpy_and_keeps_its_exit_codes(build):
    index = build(ROWS[:100])
    script = "import sys; from ecp.__main__ import main; code = main(); assert 'numpy' not in sys.modules; exit(code)"
    assert json.loads(python(script, "info", index.path, "--format", "json").stdout) == index.info()
    assert "absent" in python(script, "info", index.path / "absent", code=2).stderr


@pytest.mark.parametrize(
    ("sent", "inherited", "code"),
    [
        (signal.SIGINT, "SIG_DFL", -signal.SIGINT),
        (signal.SIGTERM, "SIG_DFL", -signal.SIGTERM),
        pytest.param(signal.SIGINT, "SIG_IGN", 0, marks=pytest.mark.skipif(sys.platform != "linux", reason="no /proc")),
    ],
)
def test_the_command_clears_up_and_dies_by_a_signal_that_is_not_ignored(tmp_path, sent, inherited, code):
    np.save(tmp_path / "rows.npy", np.tile(ROWS, (40, 1)))
    script = f"""if True:
        import os, signal, sys
        signal.signal(signal.SIGINT, signal.{inherited})
        os.execv(sys.executable, [sys.executable, "-m", "ecp", "build", "--input", "rows.npy"])
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as command:
        command.stderr.readline()
        command.send_signal(sent)
        said = command.stderr.read()
    assert (command.returncode, "Traceback" in said, (tmp_path / "rows.ecp").exists()) == (code, False, code == 0)


def test_the_command_logs_into_no_file_when_its_streams_are_closed(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    for args in ("build --input rows.npy", "export rows.ecp --output out.npz", "search rows.ecp --id 1 -o hits.csv"):
        launcher = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
        python("from ecp.__main__ import main; exit(main())", *args.split(), "-v", launcher=launcher, cwd=tmp_path)
    assert ecp.verify(tmp_path / "rows.ecp")["rows"] == len(ROWS)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["vectors"], ROWS)
    assert len((tmp_path / "hits.csv").read_text().splitlines()) == 11


@pytest.mark.parametrize("name", ["out.npy", "out.h5"])
def test_what_a_daemon_prints_reaches_no_output(build, tmp_path, name):
    script = """
        import contextlib, os, sys, threading, ecp
        index = ecp.open(sys.argv[1])
        os.closerange(0, 3)
        def chatter():
            while True:
                for stream in range(3):
                    with contextlib.suppress(OSError):
                        os.write(stream, b"chatter")
        threading.Thread(target=chatter, daemon=True).start()
        for _ in range(5):
            index.export(sys.argv[2])
    """
    python(script, build(ROWS).path, tmp_path / name)
    assert b"chatter" not in (tmp_path / name).read_bytes()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates an older x86 CPU")
def test_the_package_runs_on_a_cpu_without_avx(tmp_path):
    if not shutil.which("qemu-x86_64") and not os.environ.get("ECP_REQUIRE_QEMU"):
        pytest.skip("qemu-x86_64 is not installed")
    np.save(tmp_path / "rows.npy", ROWS[:300])
    script = """
        import json, ecp, numpy as np
        rows = np.load("rows.npy")
        index = ecp.build(rows, "old.ecp")
        print(json.dumps([index.evaluate(rows[:2], efforts=[1])["kernels"], index.search(rows[:20], 1).ids.tolist()]))
    """
    # Left to guess, numpy's OpenBLAS can pick kernels that the emulated CPU lacks.
    launcher = ["env", "OPENBLAS_CORETYPE=Nehalem", "qemu-x86_64", "-cpu", "Nehalem"]
    output = python(script, launcher=launcher, cwd=tmp_path).stdout
    assert json.loads(output) == ["portable", [[row] for row in range(20)]]
