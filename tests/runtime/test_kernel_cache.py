import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mlnb
from mlnb.runtime import kernel_cache

SCRIPT = """
import logging
logging.basicConfig()
logging.getLogger("mlnb").setLevel("INFO")
from mlnb.caller import answer
print(answer())
"""
HEAD = "from mlnb.runtime.kernels import kernel, subkernel\n"


@pytest.fixture
def package(tmp_path):
    """A copy of mlnb with a kernel that compiles at once, and calls one in another file."""
    copy = shutil.copytree(Path(mlnb.__file__).parent, tmp_path / "mlnb", ignore=lambda *_: ["__pycache__"])
    (copy / "callee.py").write_text(HEAD + "@subkernel\ndef inner(): return 1")
    (copy / "caller.py").write_text(
        HEAD + "from mlnb.callee import inner\n@kernel\ndef answer(): return inner()"
    )
    return copy


def run(package, cache, message="compiling"):
    """The kernel's answer, and whether the message was given."""
    environment = os.environ | {"MLNB_CACHE_DIR": str(cache)}
    command = [sys.executable, "-B", "-c", SCRIPT]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True, check=True
    )
    return int(done.stdout), message in done.stderr


def test_the_cache_is_used_until_a_callee_changes(package, tmp_path):
    cache, installed = tmp_path / "cache", set(package.rglob("*"))
    assert [run(package, cache), run(package, cache)] == [(1, True), (1, False)]
    (package / "callee.py").write_text(HEAD + "@subkernel\ndef inner(): return 2")
    assert run(package, cache) == (2, True)
    # So the installation may be read-only.
    assert set(package.rglob("*")) == installed


def test_a_kernel_of_another_package_is_cached_until_its_callee_changes(package, tmp_path):
    (outside := tmp_path / "elsewhere" / "outside").mkdir(parents=True)
    (package / "caller.py").rename(outside / "caller.py")
    (package / "caller.py").write_text(
        "import sys\nsys.path.append('elsewhere')\nfrom outside.caller import answer"
    )
    cache = tmp_path / "cache"
    assert [run(package, cache), run(package, cache)] == [(1, True), (1, False)]
    (package / "callee.py").write_text(HEAD + "@subkernel\ndef inner(): return 2")
    assert run(package, cache) == (2, True)


def test_a_damaged_file_is_never_run_and_is_replaced_without_a_warning(package, tmp_path):
    cache = tmp_path / "cache"
    run(package, cache)
    (file,) = cache.rglob("*.nbc")
    whole = file.read_bytes()
    code = whole.index(b"ELF") + 64 if b"ELF" in whole else len(whole) // 2
    for damaged in (whole[:code] + bytes(1024) + whole[code + 1024 :], whole[:-1], b""):
        file.write_bytes(damaged)
        assert run(package, cache, "cannot keep") == (1, False)
        assert file.read_bytes() != damaged
    assert run(package, cache) == (1, False)


def test_modules_that_import_each_other_have_a_cache_key(package, tmp_path):
    with open(package / "callee.py", "a") as callee:
        callee.write("\nfrom mlnb.circle import sys")
    (package / "circle.py").write_text("import sys\nfrom mlnb.callee import inner")
    assert run(package, tmp_path / "cache") == (1, True)


def test_a_cache_folder_that_cannot_be_made_only_costs_time_and_is_reported(package):
    cache = package / "caller.py" / "cache"
    assert run(package, cache) == (1, True)
    assert run(package, cache, "set MLNB_CACHE_DIR") == (1, True)


def test_a_module_imported_from_its_package_is_part_of_the_cache_key():
    source = b"from mlnb.ranking import network as net\nfrom mlnb.text import (\n    words,\n)\n"
    assert {"mlnb.ranking.network", "mlnb.text.words"} <= kernel_cache._imports_of(source)
