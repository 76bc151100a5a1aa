"""The training loop, which alternates between training a policy and updating the curriculum, with its checks."""
