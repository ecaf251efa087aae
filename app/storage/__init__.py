"""The files that the front ends keep: settings, recent paths, saved runs and the log."""
