"""Effects: delays, gains, biases and noise, which act between the policy and any environment."""
