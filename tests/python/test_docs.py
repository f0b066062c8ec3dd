"""The code in the docs runs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from package_support import assert_same_index, clustered, code_blocks, python

import ecp


def test_the_python_page_runs_from_top_to_bottom(tmp_path):
    python("\n".join(code_blocks("python.md", "python")), cwd=tmp_path)
    assert (tmp_path / "docs.parquet").exists()


def test_the_code_of_the_other_pages_runs(tmp_path):
    (tmp_path / "samples").symlink_to(Path(__file__).parents[2] / "samples")
    ecp.build(tmp_path / "samples/glosses.parquet", tmp_path / "glosses.ecp")
    for page, made in {"../README.md": "hits.ids", "faiss.md": "ids", "format.md": "vectors"}.items():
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
