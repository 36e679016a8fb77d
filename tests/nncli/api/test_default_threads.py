"""How many threads a network gets when none are asked for."""

import os

import pytest

from nncli.runtime.host import processors
from support.commands import DIGITS_ONNX, nncli_json, refusal

OLD = "5:memory:/other\n4:cpu,cpuacct:/pod/job\n"


def old_quota(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": "100\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {"cpu.max": "50 100\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100\n"}, 4),
        ("0::/pod/job\n", {"pod/job/cpu.max": "150 100\n"}, 2),
        ("0::/pod/job\n", {"pod/job/cpu.max": "300 100", "pod/cpu.max": "200 100"}, 2),
        ("0::/pod/job\n", {"pod/job/cpu.max": "max 100", "pod/other/cpu.max": "1 100"}, 4),
        ("0::/not/mounted\n", {"cpu.max": "300 100"}, 3),
        (OLD, old_quota(".", "100\n"), 1),
        (OLD, old_quota("pod/job", "-1\n") | old_quota("pod", "300\n"), 3),
        (OLD, old_quota("other", "100\n"), 4),
    ],
)
def test_the_least_quota_from_the_own_group_up(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(processors, "processor_count", lambda: 4)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert processors.usable_processors(tmp_path) == expected


def test_the_environment_sets_the_default(monkeypatch):
    profile = "profile", DIGITS_ONNX, "--runs", 1
    monkeypatch.setenv("NNCLI_THREADS", "3")
    assert nncli_json(*profile)["threads"] == 3
    assert nncli_json(*profile, "--threads", 1)["threads"] == 1
    for wrong in ("0", "many", "-1", "2000"):
        monkeypatch.setenv("NNCLI_THREADS", wrong)
        assert "NNCLI_THREADS must be a number" in refusal(*profile)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there is no affinity here")
def test_the_affinity_counts():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert processors.usable_processors() == 1
    finally:
        os.sched_setaffinity(0, before)
