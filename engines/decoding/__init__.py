"""The decode loop that every family and backend shares."""
