"""Paragraphs and tables, names in sentences, rounding to an error, LaTeX and JSON."""
