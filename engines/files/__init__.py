"""Finds, fetches and reads the files of a model."""
