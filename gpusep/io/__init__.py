"""What comes from outside or goes there: audio, arrays, files, spreadsheets and users' code."""
