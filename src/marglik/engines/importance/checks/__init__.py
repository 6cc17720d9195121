"""Tests of an estimate against what its own weights cannot show."""
