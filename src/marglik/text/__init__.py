"""Paragraphs and tables, rounding to an error, and plain JSON values."""
