"""One reader for each file format. Each yields rows as dictionaries."""
