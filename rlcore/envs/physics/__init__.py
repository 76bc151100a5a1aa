"""Writing a parameter's value into one environment, so that it really takes effect."""
