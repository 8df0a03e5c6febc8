"""Run as a program: predict, and interrupt that again and again. Prints how often."""

import functools
import sys

from tiny_kernels import interrupt

import mlnb

model, rounds = mlnb.load(sys.argv[1]), int(sys.argv[2])
texts = [f"w{number % 70} w{number % 31} x1 w7" for number in range(600)]
caught = 0
for batch in (texts[:1], texts):
    predict = functools.partial(model.predict, batch, threads=1)
    expected = predict()
    caught += interrupt(predict, rounds)
    assert predict() == expected
print(caught)
