import ast
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from jit.tiny_kernels import doubled
from numba.core.codegen import AOTCodeLibrary
from numba.core.compiler_lock import global_compiler_lock

import mlnb
from mlnb.jit import machine_code
from mlnb.jit.kernel_cache import PLAIN_PYTHON
from mlnb.jit.kernels import cache_entry

SCRIPT = """
import logging
logging.basicConfig()
logging.getLogger("mlnb").setLevel("INFO")
from mlnb.caller import answer
print(answer())
"""
HEAD = "from mlnb.jit.kernels import kernel, subkernel\n"


@pytest.fixture
def package(tmp_path):
    """A copy of mlnb with a kernel that compiles at once, and calls one in another file."""
    copy = shutil.copytree(Path(mlnb.__file__).parent, tmp_path / "mlnb", ignore=lambda *_: ["__pycache__"])
    (copy / "callee.py").write_text(HEAD + "@subkernel\ndef inner(): return 1")
    (copy / "caller.py").write_text(
        HEAD + "from mlnb.callee import inner\n@kernel\ndef answer(): return inner()"
    )
    return copy


def run(package, cache, message="compiling", **variables):
    """The kernel's answer, and whether the message was given."""
    environment = os.environ | {"MLNB_CACHE_DIR": str(cache)} | variables
    command = [sys.executable, "-B", "-c", SCRIPT]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True, check=True
    )
    return int(done.stdout), message in done.stderr


@pytest.fixture(params=["tested Numba", "untested Numba"])
def either_numba(request, untested_numba, monkeypatch):
    if request.param == "untested Numba":
        monkeypatch.setenv("PYTHONPATH", untested_numba["PYTHONPATH"])


@pytest.mark.slow
@pytest.mark.usefixtures("either_numba")
def test_the_cache_is_used_until_a_callee_changes(package, tmp_path):
    cache, installed = tmp_path / "cache", set(package.rglob("*"))
    assert run(package, cache) == (1, True)
    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    assert run(package, cache) == (1, False)
    # So the cache, and below the installation, may be read-only.
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == written
    (package / "callee.py").write_text(HEAD + "@subkernel\ndef inner(): return 2")
    assert run(package, cache) == (2, True)
    assert set(package.rglob("*")) == installed


@pytest.mark.slow
def test_code_that_was_running_during_an_upgrade_is_not_cached_as_the_new(package, tmp_path):
    upgrade = HEAD + "@subkernel\ndef inner(): return 2"
    with open(package / "caller.py", "a") as caller:
        caller.write(f"\nimport pathlib\npathlib.Path('mlnb/callee.py').write_text({upgrade!r})")
    assert [run(package, tmp_path / "cache") for _ in range(2)] == [(1, True), (2, True)]


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.fixture
def entry(tmp_path, monkeypatch):
    """Makes the cache's entry for some function, which already holds `b"code"`."""
    monkeypatch.setenv("MLNB_CACHE_DIR", str(tmp_path))
    cache_entry(doubled, "types").write(b"code")
    return lambda: cache_entry(doubled, "types")


def test_an_entry_stays_whole_while_another_process_writes_it_again(entry):
    with ThreadPoolExecutor(1) as pool:
        writing, seen = pool.submit(lambda: [entry().write(b"code") for _ in range(50)]), {entry().read()}
        while not writing.done():
            seen.add(entry().read())
    writing.result()
    assert seen == {b"code"}


def test_a_free_threaded_python_does_not_run_the_code_of_the_usual_one(entry, monkeypatch):
    assert entry().read() == b"code"
    monkeypatch.setattr(sys, "abiflags", getattr(sys, "abiflags", "") + "t", raising=False)
    assert entry().read() is None


def test_modules_that_import_each_other_have_a_cache_key(package, tmp_path):
    with open(package / "callee.py", "a") as callee:
        callee.write("\nfrom mlnb.circle import sys")
    (package / "circle.py").write_text("import sys\nfrom mlnb.callee import inner")
    assert run(package, tmp_path / "cache") == (1, True)


@pytest.mark.usefixtures("either_numba")
def test_a_cache_folder_that_cannot_be_made_only_costs_time_and_is_reported(package):
    cache = package / "caller.py" / "cache"
    assert run(package, cache, "set MLNB_CACHE_DIR") == (1, True)


@pytest.mark.slow
def test_a_module_imported_from_its_package_is_part_of_the_cache_key(package, tmp_path):
    callee = (package / "callee.py").rename(package / "text" / "callee.py")
    (package / "caller.py").write_text(
        HEAD + "from mlnb.text import (\n    callee as c,\n)\n@kernel\ndef answer(): return c.inner()"
    )
    assert run(package, tmp_path / "cache") == (1, True)
    callee.write_text(HEAD + "@subkernel\ndef inner(): return 2")
    assert run(package, tmp_path / "cache") == (2, True)


def test_no_kernel_names_anything_from_a_module_that_the_cache_key_leaves_out():
    decorators, compiled, found = {"kernel", "routine", "subkernel", "inlined"}, 0, []
    for path in Path(mlnb.__file__).parent.rglob("*.py"):
        top = ast.parse(path.read_text("utf-8")).body
        plain = (node for node in top if isinstance(node, ast.ImportFrom) and node.module in PLAIN_PYTHON)
        left_out = {alias.asname or alias.name for node in plain for alias in node.names}
        for function in top:
            if decorators & set(map(ast.unparse, getattr(function, "decorator_list", ()))):
                names = (node for statement in function.body for node in ast.walk(statement))
                found += [(function.name, n.id) for n in names if getattr(n, "id", None) in left_out]
                compiled += 1
    assert compiled > 100
    assert found == []


def runs_on(triple, features):
    host = machine_code.Processor(triple, "some-model", ",".join(features))
    return [each.name for each in machine_code.standard_for(host)]


def test_a_processor_runs_the_levels_of_which_it_has_every_instruction():
    second = ["+cx16", "+popcnt", "+sahf", "+sse3", "+sse4.1", "+sse4.2", "+ssse3"]
    third = ["+avx", "+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe", "+xsave"]
    x86 = "x86_64-unknown-linux-gnu"
    assert runs_on(x86, [*second, *third, "+avx512f"]) == ["x86-64-v3", "x86-64-v2", "x86-64"]
    assert runs_on(x86, [*second, *third[1:], "-avx"]) == ["x86-64-v2", "x86-64"]
    assert runs_on(x86, [*second[1:], *third]) == runs_on(x86, []) == ["x86-64"]
    assert runs_on("aarch64-unknown-linux-gnu", ["+sve"]) == ["generic"]
    assert runs_on("riscv64-unknown-linux-gnu", ["+v"]) == ["some-model"]


with_avx2 = pytest.mark.skipif(
    platform.machine() != "x86_64" or machine_code.runnable()[0].name != "x86-64-v3", reason="needs AVX2"
)


@with_avx2
@pytest.mark.slow
def test_a_moved_cache_serves_any_processor_that_has_its_instructions(package, tmp_path):
    assert run(package, tmp_path / "built") == (1, True)
    cache = (tmp_path / "built").rename(tmp_path / "moved")
    assert run(package, cache, NUMBA_CPU_NAME="haswell") == (1, False)
    (newer,) = cache.rglob("*.nbc")
    assert run(package, cache, NUMBA_ENABLE_AVX="0") == (1, True)
    (older,) = set(cache.rglob("*.nbc")) - {newer}
    code, _ = newer.read_bytes(), newer.unlink()
    assert run(package, cache) == (1, False)
    # Nor does the file's name get it run.
    older.write_bytes(code)
    assert run(package, cache, NUMBA_ENABLE_AVX="0") == (1, True)


@with_avx2
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v2", "x86-64-v3"])
def test_code_has_only_the_instructions_of_its_level(level, monkeypatch):
    assembly, emit = [], AOTCodeLibrary.emit_native_object
    monkeypatch.setattr(
        AOTCodeLibrary,
        "emit_native_object",
        lambda library: assembly.append(library.get_asm_str()) or emit(library),
    )

    def double(values):
        for place in range(len(values)):
            values[place] *= 2

    target = machine_code.runnable()[0]._replace(name=level)
    with global_compiler_lock:
        code = machine_code.assemble(double, numba.float32[::1], {}, target)
    machine_code.load(code)(values := np.ones(100, np.float32))
    assert values.tolist() == [2] * 100
    assert ("%ymm" in assembly[0]) == (level == "x86-64-v3")
