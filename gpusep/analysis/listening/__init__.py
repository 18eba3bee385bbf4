"""The blind listening test, and its ratings."""
