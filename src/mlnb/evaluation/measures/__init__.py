"""How good are these labels? True and predicted label ids in, scores out, a batch at a time."""
