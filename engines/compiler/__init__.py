"""Derives a cached program from a plain forward pass. `derive.py` has the stages in order."""
