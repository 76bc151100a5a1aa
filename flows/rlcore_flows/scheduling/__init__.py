"""When a schedule falls due, and running it then, whether or not Prefect stays up."""
