"""Reading task files as people save them."""
