"""A cache entry allows nobody more than its model's files do."""

import os
import stat
import struct
import sys

import onnx
import pytest

import nncli
from nncli._cache import entry_file
from support.commands import DIGITS_ONNX

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="files have no modes there")


@pytest.fixture(autouse=True)
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(DIGITS_ONNX), path, save_as_external_data=True, location="w")
    set_modes(path, 0o644, 0o644)
    return path


@pytest.fixture
def other_group(tmp_path):
    groups = set(os.getgroups() if os.geteuid() else (1, 2)) - {tmp_path.stat().st_gid}
    return min(groups) if groups else pytest.skip("the user is in one group only")


def set_modes(model, own, weights):
    model.chmod(own)
    model.with_name("w").chmod(weights)


def entry_of(model, folder):
    nncli.load(model, cache=folder)
    (entry,) = folder.iterdir()
    return entry


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("own", "weights", "umask", "wanted"),
    [
        (0o644, 0o644, 0, 0o644),
        (0o600, 0o644, 0, 0o600),
        (0o664, 0o640, 0, 0o640),
        (0o755, 0o555, 0, 0o444),
        (0o666, 0o666, 0o027, 0o640),
    ],
    ids=oct,
)
def test_it_has_what_all_the_files_allow(model, tmp_path, own, weights, umask, wanted):
    set_modes(model, own, weights)
    os.umask(umask)
    assert mode_of(entry_of(model, tmp_path / "cache")) == wanted


@pytest.mark.parametrize(("given", "wanted"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_another_group_gets_what_everybody_has(model, tmp_path, other_group, given, wanted):
    set_modes(model, 0o666, given)
    os.chown(model.with_name("w"), -1, other_group)
    assert mode_of(entry_of(model, tmp_path / "cache")) == wanted


def test_a_setgid_folder_shares_entries_within_the_models_group(model, tmp_path, other_group):
    (folder := tmp_path / "cache").mkdir()
    for path in (folder, model, model.with_name("w")):
        os.chown(path, -1, other_group)
    folder.chmod(0o2770)
    set_modes(model, 0o640, 0o640)
    entry = entry_of(model, folder)
    assert (mode_of(entry), entry.stat().st_gid) == (0o640, other_group)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows ACLs")
def test_a_mask_is_not_taken_for_the_groups_permissions(model, tmp_path):
    owner, user, group, mask, others = (1, 6, 0), (2, 4, 1), (4, 0, 0), (16, 4, 0), (32, 0, 0)
    rules = b"".join(struct.pack("<HHI", *rule) for rule in (owner, user, group, mask, others))
    try:
        os.setxattr(model, "system.posix_acl_access", struct.pack("<I", 2) + rules)
    except OSError:
        pytest.skip("the file system has no ACLs")
    assert mode_of(model) == 0o640
    assert mode_of(entry_of(model, tmp_path / "cache")) == 0o600


def test_a_model_that_is_given_as_bytes_has_a_private_entry(tmp_path):
    assert mode_of(entry_of(DIGITS_ONNX.read_bytes(), tmp_path / "cache")) == 0o600


def test_it_is_private_from_its_creation(model, tmp_path, monkeypatch):
    modes = []

    def spy(*arguments, **options):
        file = open(*arguments, **options)  # noqa: SIM115 - the caller closes it
        modes.append(stat.S_IMODE(os.fstat(file.fileno()).st_mode))
        return file

    monkeypatch.setattr(entry_file, "open", spy, raising=False)
    set_modes(model, 0o644, 0o600)
    entry_of(model, tmp_path / "cache")
    assert modes == [0o600]


def test_it_is_replaced_once_the_model_is_more_private(model, tmp_path):
    folder = tmp_path / "cache"
    first = entry_of(model, folder).stat()
    assert os.path.samestat(entry_of(model, folder).stat(), first)
    set_modes(model, 0o644, 0o600)
    assert mode_of(entry_of(model, folder)) == 0o600
