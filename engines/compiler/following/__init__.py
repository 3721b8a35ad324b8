"""Follows each number of a tape from where it was made to where it is used, to learn what one position computes."""
