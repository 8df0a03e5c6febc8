"""How does a model fare on data? Scores, reports, plots and splits."""
