"""From predictions to the output formats."""
