"""What llama.cpp asks of each architecture that Weighbridge knows."""

from . import dense, experts, hybrid
from .architecture import Architecture

__all__ = ["ARCHITECTURES", "Architecture"]

ARCHITECTURES: dict[str, Architecture] = {
    name: architecture
    for family in (dense, experts, hybrid)
    for names, architecture in family.ARCHITECTURES.items()
    for name in names.split()
}
