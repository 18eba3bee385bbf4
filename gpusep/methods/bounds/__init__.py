"""Not separators, but what they are measured against: doing nothing, and knowing the truth."""
