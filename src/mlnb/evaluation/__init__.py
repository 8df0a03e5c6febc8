"""How does a model fare on data? Scores, reports and plots."""
