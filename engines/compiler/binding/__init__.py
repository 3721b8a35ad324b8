"""Puts a model's numbers into a sketch, for the whole of its context, and so makes the intermediate form."""
