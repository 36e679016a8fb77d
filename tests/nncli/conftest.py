import pytest

from nncli import _api


@pytest.fixture(autouse=True)
def forget_operators(monkeypatch):
    """Registered operators last as long as the process."""
    monkeypatch.setattr(_api, "_OPERATORS", {})


@pytest.fixture(autouse=True)
def without_a_cache(monkeypatch):
    monkeypatch.delenv("NNCLI_CACHE", raising=False)


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
