"""Readers under the limits and habits of the hosts where they run."""

import subprocess
import sys
import textwrap


def python(script, folder):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_capped_reader_keeps_more_arrays_than_it_may_open_files(tmp_path):
    script = """
        import resource, shutil, ecp, numpy as np
        attrs = {f"a{n}": [f"{n}/{row}" if row else None for row in range(50)] for n in range(40)}
        ecp.build(np.eye(50), "i.ecp", attrs=attrs)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        index = ecp.open("i.ecp", memory="64MiB")
        ecp.verify("i.ecp")
        shutil.rmtree("i.ecp")
        print(index.search(np.eye(50)[7], k=1, where="a39!=x", fields=["a39"]).fields["a39"][0])
    """
    assert python(script, tmp_path) == "39/7\n"


def test_a_child_forked_beside_a_capped_search_can_search(tmp_path):
    script = """
        import os, signal, threading, ecp, numpy as np
        rows = np.random.default_rng(0).standard_normal((30_000, 32), dtype="f4")
        ecp.build(rows, "i.ecp")
        index, done = ecp.open("i.ecp", memory="16MiB"), threading.Event()

        def search():
            while not done.is_set():
                index.search(rows[:1000], threads=1, effort=8)

        threading.Thread(target=search, daemon=True).start()
        for _ in range(100):
            if os.fork() == 0:
                signal.alarm(30)
                os._exit(int(index.search(rows[:20], k=1, threads=1, effort=8).ids[7, 0] != 7))
            assert os.wait()[1] == 0
        done.set()
        print("all ended", flush=True)
        os._exit(0)
    """
    assert python(script, tmp_path) == "all ended\n"
