"""The results of jobs, in a module for each topic. The command line's `--json` prints them field for field."""
