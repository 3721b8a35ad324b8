"""The tuned CPU backend: a step is recorded once as a table of kernel calls, which a team of threads replays."""
