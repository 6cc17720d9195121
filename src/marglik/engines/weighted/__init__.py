"""Weighted draws and the verdict on them, as the importance and gradient engines share them."""
