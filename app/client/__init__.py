"""Starts the worker process, sends it jobs and receives their events. Both front ends use it."""
