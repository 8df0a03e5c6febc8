import os

import pytest


@pytest.fixture(scope="session")
def untested_numba(tmp_path_factory):
    """Environment variables under which Python finds a Numba from the future."""
    folder = tmp_path_factory.mktemp("future")
    (folder / "sitecustomize.py").write_text("import numba\nnumba.__version__ = '9.0.0'")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
