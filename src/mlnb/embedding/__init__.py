"""Texts to vectors, by a pretrained sentence encoder. Only this imports PyTorch, and only when asked."""
