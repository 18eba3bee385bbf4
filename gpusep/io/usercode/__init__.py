"""Users' own functions and classes: loading them, and telling when what they compute may have changed."""
