"""The code in the docs runs, and what they point to exists."""

import os
import re
import subprocess
import sys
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
        "faiss.md": "ids",
        "format.md": "vectors",
        "sources.md": "hits.ids",
        "tables.md": "hits.ids",
        "tree.md": "hits.ids",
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
    (script,) = code_blocks("cluster.md", "bash")
    command = ["bash", "-c", SLURM + script.replace("--parts 32", "--parts 3")]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHON": sys.executable}, check=True, timeout=300)
    assert_same_index(ecp.open(tmp_path / "big.ecp"), build(rows, metric="cosine"), rows)
