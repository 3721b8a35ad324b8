"""Models whose forward pass is someone else's code: a user's `model.py`, or a class of `transformers`."""
