"""From files to batches: detect the format and run its reader, on a whole file or a part."""
