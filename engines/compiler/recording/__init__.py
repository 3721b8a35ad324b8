"""Runs a forward pass without computing anything that depends on the ids, and writes down what it would have done."""
