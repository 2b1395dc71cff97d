"""The subcommands of `poul study`, a module each."""
