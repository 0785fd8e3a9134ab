import shutil
from pathlib import Path

import pytest

from tests.support import ROOT

collect_ignore = ["trials"]  # Django runs those.


@pytest.fixture
def shop(project, monkeypatch):
    """The example project, with the app `trials` added."""
    shutil.copytree(ROOT / "examples/django_shop", project.folder, dirs_exist_ok=True)
    shutil.copytree(Path(__file__).with_name("trials"), project.folder / "trials")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "trials.settings")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    return project
