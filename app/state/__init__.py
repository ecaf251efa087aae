"""The state of each panel, with no Qt, so that the command line and the tests can use it too.

A state object runs no job itself. Its owner submits the request, passes the events on, and reads what to show.
"""
