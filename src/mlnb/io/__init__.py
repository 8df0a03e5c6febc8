"""Files and Python objects to Documents, and Predictions to files.

`batching` is the entry point. A file goes through `opening` (bytes, then UTF-8 lines), one of the `readers`
(ParsedRows) and `tables` (checked Documents); `files` runs those steps. Python values go through `objects`.
"""
