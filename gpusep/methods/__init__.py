"""What a method is, users' own methods, and a folder for each family of separators."""
