"""The files that the front ends keep: settings, recent paths, saved results and the log."""
