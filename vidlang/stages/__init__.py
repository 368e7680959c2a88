"""The Python calls behind the commands. Each returns what its command prints with `--json`."""
