"""From documents to a model's state: count, hold out, fit."""
