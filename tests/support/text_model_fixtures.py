"""Fixtures that give each test its own copy of a small model with a real tokenizer. Import both."""

import shutil

import pytest

from support.text_models import save_text_model


@pytest.fixture(scope="session")
def saved_text_model(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("text-model"))


@pytest.fixture
def folder(saved_text_model, tmp_path):
    return shutil.copytree(saved_text_model, tmp_path / "model")
