"""The code in the docs runs, and what they point to exists."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from package_support import REPO, assert_same_index, clustered, code_blocks, python

import ecp

PAGES = sorted(str(page.relative_to(REPO)) for page in [*REPO.glob("*.md"), *REPO.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_and_source_paths_lead_somewhere(name):
    page = REPO / name
    text = page.read_text()
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    # A path in backticks starts from the repository, or from the source of its core.
    roots = [REPO, REPO / "ecp_core/src"]
    folders = "|".join(re.escape(path.name) for root in roots for path in root.iterdir() if path.is_dir())
    for path in re.findall(rf"`((?:{folders})/[a-z0-9_./-]*)[` ]", text):
        assert any((root / path).exists() for root in roots), path


def test_the_contents_list_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)", (REPO / "docs/README.md").read_text()))
    assert listed == {page.name for page in REPO.glob("docs/*.md")} - {"README.md"}


# The package's command, and a stand-in for `curl -s URL`, which a machine may lack.
TUTORIAL_TOOLS = r"""
ecp() { "$PYTHON" -m ecp "$@"; }
curl() { "$PYTHON" -c 'import sys, urllib.request as u; print(end=u.urlopen(sys.argv[1]).read().decode())' "$2"; }
"""


def await_server(server, port):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail("the tutorial's server did not start")


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    (tmp_path / "samples").symlink_to(REPO / "samples")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    text = re.sub(r"\b8080\b", str(port), (REPO / "docs/tutorial.md").read_text())
    env, printed = {**os.environ, "PYTHON": sys.executable, "no_proxy": "*"}, None
    with ExitStack() as stack:
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            if language == "text":
                assert printed == code
            elif language == "sh":
                command = ["bash", "-ec", TUTORIAL_TOOLS + code]
                printed = subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=300)
            elif "serve_forever" in code:
                server = stack.enter_context(subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path))
                stack.callback(server.kill)
                await_server(server, port)
            else:
                python(code, cwd=tmp_path)


def test_the_python_page_runs_from_top_to_bottom(tmp_path):
    python("\n".join(code_blocks("python.md", "python")), cwd=tmp_path)
    assert (tmp_path / "docs.parquet").exists()


def test_the_service_guide_runs_from_top_to_bottom(tmp_path):
    python("\n".join(code_blocks("service.md", "python")), cwd=tmp_path)
    assert [ecp.verify(tmp_path / name)["rows"] for name in ("service.ecp", "backup.ecp")] == [5, 5]


def test_the_code_of_the_other_pages_runs(tmp_path):
    (tmp_path / "samples").symlink_to(Path(__file__).parents[2] / "samples")
    ecp.build(tmp_path / "samples/glosses.parquet", tmp_path / "glosses.ecp")
    for page, made in {
        "../README.md": "hits.ids",
        "building.md": "hits.ids",
        "faiss.md": "ids",
        "format.md": "vectors",
        "searching.md": "hits.ids",
        "small-indexes.md": "hits.ids",
    }.items():
        python("\n".join([*code_blocks(page, "python"), f"assert {made}.size"]), cwd=tmp_path)


# Stand-ins that run at once what Slurm would queue.
SLURM = r"""
ecp() { "$PYTHON" -m ecp "$@"; }
srun() { shift 2; "$@"; }
sbatch() {
    local last=0 argument
    for argument; do [[ $argument != --array=* ]] || last=${argument##*-}; done
    for SLURM_ARRAY_TASK_ID in $(seq 0 "$last"); do eval "$argument" || return; done
    echo 1
}
"""


def test_the_slurm_script_s_commands_build_the_local_index(tmp_path, build):
    rows = clustered(2000, 16)
    (tmp_path / "shards").mkdir()
    np.save(tmp_path / "shards/e_0.npy", rows)
    (script,) = code_blocks("distributed.md", "bash")
    command = ["bash", "-c", SLURM + script.replace("--parts 32", "--parts 3")]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHON": sys.executable}, check=True, timeout=300)
    assert_same_index(ecp.open(tmp_path / "big.ecp"), build(rows, metric="cosine"), rows)
