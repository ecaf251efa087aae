"""Other Pythons to run in, made of links to some of this one's packages."""

import venv
from importlib import metadata

from packaging.requirements import Requirement


def _closure(name, found):
    distribution = metadata.distribution(name)
    if found.setdefault(distribution.name, distribution) is distribution:
        for needed in map(Requirement, distribution.requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                _closure(needed.name, found)
    return found


def environment_with(folder, *packages):
    """Those, what they need, and nothing else. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    found = {}
    for package in packages:
        _closure(package, found)
    for distribution in found.values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return site
