"""Files and Python objects to Documents, and predictions to files.

`batches` is the entry point. `inputs` takes a file through `streams` (bytes), `text_stream` (UTF-8 lines),
`detection`, one of the `readers` (ParsedRows) and `tables` (checked Documents).
"""
