"""The evidence under another prior from stored draws, with its own error and verdict."""
