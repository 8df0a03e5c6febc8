"""From lists, arrays, matrices and data frames to batches."""
