"""Fetch files from the Hugging Face Hub, by addresses such as hf://owner/repo@revision/file.

The hub's own client downloads and caches them. It is optional, so it is imported only for such an
address.
"""

import posixpath
from contextlib import suppress
from pathlib import Path

from .runtime.network import ModelError


def is_address(model: object) -> bool:
    return isinstance(model, str) and model.startswith("hf://")


class Repository:
    """A repository is named by an address. `path` is the address's file or folder within it."""

    def __init__(self, address: str) -> None:
        try:
            from huggingface_hub import parse_hf_uri
        except ImportError:
            raise ModelError(
                "hf:// needs a package: pip install huggingface_hub, 2.0 or newer"
            ) from None
        wanted = f"'{address}' must be like hf://owner/repo or hf://owner/repo/model.onnx"
        try:
            parsed = parse_hf_uri(address.rstrip("/"))
        except ValueError as error:
            raise ModelError(f"{wanted}: {error}") from None
        if parsed.is_bucket:
            raise ModelError(wanted)
        self.path = parsed.path_in_repo
        self._id, self._type, self._revision = parsed.id, str(parsed.type), parsed.revision
        self._listing: list[str] | None = None

    def fetch(self, name: str) -> Path:
        """Download a file into the hub's cache, unless it is there already."""
        if (path := self.find(name)) is None:
            raise ModelError(f"cannot fetch '{name}' from {self._id}: there is no such file")
        return path

    def find(self, name: str) -> Path | None:
        """Fetch a file, or return None if the hub says that it is absent.

        A request that fails says nothing of the file. To go on without it could change the answer.
        """
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

        if ".." in name.split("/") or posixpath.isabs(name):
            raise ModelError(f"'{name}' is outside the repository {self._id}")
        if self._listing is not None and name not in self._listing:
            return None
        try:
            found = hf_hub_download(self._id, name, repo_type=self._type, revision=self._revision)
        except RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The hub's client and its HTTP library share no error type.
            if isinstance(error, LocalEntryNotFoundError) and self._is_known_to_lack(name):
                return None
            cause = " ".join(str(error).split())
            raise ModelError(f"cannot fetch '{name}' from {self._id}: {cause}") from None
        return Path(found)

    def _is_known_to_lack(self, name: str) -> bool:
        """Return whether a file that could not be fetched is known not to exist.

        Offline, the cache remembers what was absent. A mirror may say so only in its listing.
        """
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        kind, revision = self._type, self._revision
        cached = try_to_load_from_cache(self._id, name, revision=revision, repo_type=kind)
        if cached is _CACHED_NO_EXIST:
            return True
        return name not in (self.listing() or [name])

    def listing(self) -> list[str]:
        """Return the names of all files, or none if the hub does not give them."""
        from huggingface_hub import list_repo_files

        with suppress(Exception):  # If this fails too, the caller reports the first failure.
            self._listing = list_repo_files(self._id, revision=self._revision, repo_type=self._type)
        return self._listing or []
