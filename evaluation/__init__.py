"""Scoring a text and running a prompt set, for the Evaluate tab and the command line alike."""
