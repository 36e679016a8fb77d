"""A folder in the place of the Hugging Face Hub."""

import shutil
from unittest.mock import MagicMock

from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError


def serve(monkeypatch, hub, cache, failing=(), is_listed=True):
    """Return the list of files that are fetched. Requests for those in `failing` fail."""
    calls = []

    def download(repo, file, repo_type, revision):
        if file in failing:
            raise LocalEntryNotFoundError("the connection was lost")
        if not (hub / file).is_file():
            raise RemoteEntryNotFoundError(file, response=MagicMock())
        calls.append((f"{repo_type}s/{repo}", file, revision))
        (cache / file).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(hub / file, cache / file)

    def listing(repo, revision, repo_type):
        if not is_listed:
            raise OSError("the connection was lost")
        return [path.relative_to(hub).as_posix() for path in hub.rglob("*")]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.list_repo_files", listing)
    return calls
