"""Finding an answer in a completion, and scoring it."""
