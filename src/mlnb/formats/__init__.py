"""Files and Python objects to Documents, and Predictions to files.

A file travels: opening (bytes) -> blocks (UTF-8 lines) -> a format's reader (Rows) -> rows (Documents).
"""
