"""The grand-challenge.org entry. Only a failure writes to stderr, since the platform warns about anything there."""
