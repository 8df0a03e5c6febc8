"""A model's state to and from the model file."""
