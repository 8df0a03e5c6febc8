"""Compiling every kernel ahead of its first use.

What is needed is whatever `rehearsal.py` calls. That finds one kernel at a time, so the kernels that it
called when `forecast.jsonl` was written are compiled first, side by side. A stale forecast only costs time.
"""
