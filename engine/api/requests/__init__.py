"""The requests that a front end can send, in a module for each topic. Import them from this package.

A request's class is where its job is registered: see `Request`.
"""

# ruff: noqa: F403 - so that a new request does not have to be listed here too
from .adapters import *
from .analysis import *
from .base import *
from .checkpoints import *
from .description import *
from .machine import *
from .monitoring import *
from .scoring import *
from .sweep import *
from .training import *
