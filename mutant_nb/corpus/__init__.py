"""Reading text by language."""
