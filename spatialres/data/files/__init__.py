"""Reading users' files as they really save them, and writing results safely."""
