"""Changing a model: `edit.apply` changes the document store, and then patches or rebuilds the rest."""
