"""A virtual environment for each peer, made on first use."""

import json
import sys
from pathlib import Path

from benchmarks.processes import run_command

# The arguments of each `pip install`. PECOS would bring PyTorch, which XR-Linear does not use.
PEERS = {
    "pecos": [["--no-deps", "libpecos==1.2.8"], ["numpy<2", "scipy<1.14", "scikit-learn", "setuptools"]],
    "omikuji": [["omikuji==0.5.2", "scikit-learn"]],
    "napkinxc": [["napkinxc==0.7.2", "scikit-learn"]],
    "fasttext": [["fasttext-wheel==0.9.2", "numpy<2"]],
}
# These need only scikit-learn, and run in the benchmark's own environment.
SVMS = ("svm_pairs", "svm_characters")


def python_of(peer: str, work: Path) -> Path:
    if peer in SVMS:
        return Path(sys.executable)
    folder = work / "venvs" / peer
    python, receipt = folder / "bin" / "python", folder / "installed.json"
    wanted = json.dumps(PEERS[peer])
    if not (receipt.exists() and receipt.read_text() == wanted):
        print(f"installing {peer} in {folder}", file=sys.stderr)
        run_command([sys.executable, "-m", "venv", "--clear", folder])
        for arguments in PEERS[peer]:
            run_command([python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments])
        receipt.write_text(wanted)
    return python
