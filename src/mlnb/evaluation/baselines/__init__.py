"""The systems that the paper compares with or proposes. They serve its experiment, and are not public."""
