"""What follows from estimates: tests, means, profiles and prediction."""
