"""Run as a program: predict, and interrupt that again and again. Prints how often."""

import random
import signal
import sys

import mlnb

model, rounds = mlnb.load(sys.argv[1]), int(sys.argv[2])
texts = [f"w{number % 70} w{number % 31} x1 w7" for number in range(600)]
chance, caught = random.Random(0), 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
for batch in (texts[:1], texts):
    expected = model.predict(batch, threads=1)
    for _ in range(rounds):
        try:
            # Unlike a signal from a thread, an alarm also comes while the GIL is held.
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.003))
            while True:
                model.predict(batch, threads=1)
        except KeyboardInterrupt:
            caught += 1
    assert model.predict(batch, threads=1) == expected
print(caught)
