"""Reading answers: finding the final one in a text, parsing it, and choosing a check for a file."""
