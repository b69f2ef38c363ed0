"""Reading users' files, as people save them, into stored rows."""
