"""What the installed transformers can do, for the tests that also run on its oldest supported version."""

import pytest


def can_tile_attention():
    return hasattr(pytest.importorskip("transformers").AttentionInterface, "get_interface")


def require_model_type(kind):
    """Skip the test unless transformers has this model type."""
    if kind not in pytest.importorskip("transformers").CONFIG_MAPPING:
        pytest.skip(f"needs a transformers that has {kind}")
