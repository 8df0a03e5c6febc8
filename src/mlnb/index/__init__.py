"""Counts and Settings give the read-only arrays that prediction walks."""
