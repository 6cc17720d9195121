"""The flags that several commands share, and how their text is read."""
