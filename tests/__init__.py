"""A package, so that none of this name among the installed ones can hide it."""
