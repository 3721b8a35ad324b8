"""A training folder's Python files: read without running them, or run one definition at a time."""
