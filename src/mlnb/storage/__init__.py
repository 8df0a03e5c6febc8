"""A model's parts to and from the model file."""
