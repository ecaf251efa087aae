"""Builds other Python environments out of links to some of this one's packages."""

import venv
from importlib import metadata

from packaging.requirements import Requirement


def _add_with_dependencies(name, found):
    """Add a distribution and all its dependencies to `found`, by name."""
    distribution = metadata.distribution(name)
    if found.setdefault(distribution.name, distribution) is distribution:
        for requirement in map(Requirement, distribution.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                _add_with_dependencies(requirement.name, found)
    return found


def environment_with(folder, *packages):
    """Create an environment with only these packages and their dependencies, and return its site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    found = {}
    for package in packages:
        _add_with_dependencies(package, found)
    for distribution in found.values():
        for top_level in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top_level).exists():
                (site / top_level).symlink_to(distribution.locate_file(top_level))
    return site
