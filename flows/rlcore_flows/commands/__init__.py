"""The subcommands of `rlcore`. Each imports heavy libraries only when it runs, so that `rlcore --help` is instant."""
