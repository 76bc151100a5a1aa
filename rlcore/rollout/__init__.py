"""Playing a policy in a batch of environments, to collect rollouts for a learner and the results of episodes."""
