"""Write down which kernels the rehearsal calls, so that `mlnb compile` can compile them side by side."""

from pathlib import Path

from mlnb.compiling.compiler import fill_cache
from mlnb.compiling.signatures import FORECAST
from mlnb.runtime.cpus import usable_cpus

if __name__ == "__main__":
    Path(str(FORECAST)).write_text("".join(f"{line}\n" for line in sorted(fill_cache(usable_cpus()))))
