"""Networks that others have trained, through their own libraries."""
