"""Write the signature manifest, whose kernels `mlnb compile` compiles side by side.

It lists what the warm-up workloads call, and what the models of earlier releases do. No workload can make
such a model, so only the manifest gets their kernels compiled ahead.
"""

import contextlib
import lzma
import tempfile
from pathlib import Path

import mlnb
from mlnb.errors import import_extra
from mlnb.jit.compiler import MANIFEST, compile_signatures, run_workloads, signatures_in_use
from mlnb.threads import usable_cpus

RELEASED = Path(__file__).parents[1] / "tests" / "storage" / "released"


def signatures_of_released_models() -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate(sorted([*RELEASED.rglob("*.mlnb"), *RELEASED.rglob("*.mlnb.xz")])):
            content, path = sample.read_bytes(), Path(folder, f"{number}.mlnb")
            path.write_bytes(lzma.decompress(content) if sample.suffix == ".xz" else content)
            if not (model := mlnb.load(path)).settings.encoder:
                # A model of numbered features refuses text.
                with contextlib.suppress(mlnb.DataError):
                    model.predict(["river fish", ""], top_k=50, threads=1)
                    model.explain("river fish", threads=1)
    return signatures_in_use()


if __name__ == "__main__":
    import_extra("sentence_transformers", "encoder", "listing an encoder's kernels")
    compile_signatures(MANIFEST.read_text().splitlines(), usable_cpus())
    signatures = run_workloads(usable_cpus()) | signatures_of_released_models()
    MANIFEST.write_text("".join(f"{line}\n" for line in sorted(signatures)))
