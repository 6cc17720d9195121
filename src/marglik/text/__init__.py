"""Paragraphs and tables, names in sentences, rounding to an error, and plain JSON values."""
