"""Teaching a learner a stream, and scoring it."""
