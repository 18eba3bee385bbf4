"""What is mixed: speech, geometry, acoustics, activity and noise; and sets that are mixed already."""
