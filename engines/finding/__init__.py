"""Finds the class that a checkpoint belongs to among a folder's Python files, and the sizes to build it with.

`candidates` names the classes that could fit, without running anything. `records` and `tables` gather values from the
files and from the code, `fitting` holds each set of them against the checkpoint's shapes, and `search` decides.
"""
