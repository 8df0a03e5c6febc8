"""Which processor to compile for: a standard one, so that the machine code can move between machines."""

import functools
from typing import NamedTuple

from numba.core.registry import cpu_target

# What each level of the x86-64 ABI adds, as LLVM names it. Level 4 is left out: many servers lack AVX-512.
_X86_LEVELS = {
    "x86-64": set[str](),
    "x86-64-v2": {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"},
    "x86-64-v3": {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"},
}


class Processor(NamedTuple):
    triple: str
    name: str
    features: str = ""


@functools.cache
def runnable() -> list[Processor]:
    """The processors whose code this machine runs, the fastest first. Numba's settings can lower them."""
    return standard_for(Processor(*cpu_target.target_context.codegen().magic_tuple()))


def standard_for(host: Processor) -> list[Processor]:
    family = host.triple.partition("-")[0]
    if family in ("aarch64", "arm64"):
        return [Processor(host.triple, "generic")]
    if family != "x86_64":
        return [host]
    present = {each[1:] for each in host.features.split(",") if each.startswith("+")}
    levels = []
    for name, needed in _X86_LEVELS.items():
        if not needed <= present:
            break
        levels.append(Processor(host.triple, name))
    return levels[::-1]
