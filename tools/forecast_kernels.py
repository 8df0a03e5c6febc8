"""Write down which kernels the rehearsal calls, so that `mlnb compile` can compile them side by side."""

from pathlib import Path

from mlnb.jit.compiling.compiler import fill_cache
from mlnb.jit.compiling.signatures import FORECAST
from mlnb.threads import usable_cpus

if __name__ == "__main__":
    Path(str(FORECAST)).write_text("".join(f"{line}\n" for line in sorted(fill_cache(usable_cpus()))))
