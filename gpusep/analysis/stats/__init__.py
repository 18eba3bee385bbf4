"""Means, intervals and tests that allow for shared talkers and layouts."""
