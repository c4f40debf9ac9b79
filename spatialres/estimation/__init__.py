"""From a model and its rows to estimates: the likelihood, and the search for its maximum."""
