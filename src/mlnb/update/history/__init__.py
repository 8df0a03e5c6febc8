"""Keeps a model and its history in step: entering changes, repeating them, and taking them back."""
