"""The systems that the paper compares with or proposes."""
