"""One actor and one learner for each method."""
