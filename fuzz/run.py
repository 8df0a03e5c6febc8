"""Feed damaged inputs to each target. Nothing but MlnbError may escape.

python -m fuzz.run [--runs 100000] [--seed 0] [TARGET...]
"""

import argparse
import logging
import os
import random
import sys
import tempfile
import traceback
from pathlib import Path

from fuzz.mutation import mutated
from mlnb.errors import MlnbError


def fuzz(name, target, runs, seed, folder):
    """Returns the number of distinct crashes. The input of each is left in `folder`."""
    seeds = target.seeds()
    path = folder / f"{name}{target.suffix}"
    crashes, refused = set(), 0
    for run in range(runs):
        # Seeded by the run, so that one can be repeated without those before it.
        chance = random.Random(f"{name} {seed} {run}")
        data = mutated(seeds, chance)
        # A new file each time: a model that is still mapped must not change under its reader.
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        try:
            target.run(path, chance)
        except MlnbError:
            refused += 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in crashes:
                crashes.add(place)
                traceback.print_exc(limit=-4)
                print(f"input: {path.rename(folder / f'crash-{run}-{path.name}')}", file=sys.stderr)
    path.unlink(missing_ok=True)
    print(f"{name}: {runs:,} inputs, {refused:,} refused, {len(crashes)} kinds of crash", flush=True)
    return len(crashes)


def main():
    # Numba reads this when it is first imported, which the targets do.
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    from fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}")
    parser.add_argument("--runs", type=int, default=100_000, help="inputs for each target")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    logging.getLogger("mlnb").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="mlnb-fuzz-"))
    names = options.targets or TARGETS
    if sum(fuzz(name, TARGETS[name], options.runs, options.seed, folder) for name in names):
        sys.exit(1)
    folder.rmdir()


if __name__ == "__main__":
    main()
