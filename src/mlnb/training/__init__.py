"""From documents to a model's parts: count, hold out, fit."""
