"""The candidates, evidence and ranker of preset `accurate`."""
