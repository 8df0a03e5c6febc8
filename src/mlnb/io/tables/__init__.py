"""What all readers share: named columns, labels, and the checks on parsed rows."""
