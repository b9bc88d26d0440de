"""The limits that a container or a shell puts on CPU time and memory."""

import math
import subprocess
import sys

import pytest

from thalweg._backends import memory
from thalweg._kernels import quotas, threads

V1 = "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n2:cpuset:/other\n1:name=systemd:/"
V2 = "0::/job/step"


@pytest.fixture
def groups(monkeypatch, tmp_path):
    """Puts the process in made-up control groups, on a machine of 64 cores."""

    def lay_out(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(quotas, "MOUNT", tmp_path)
    monkeypatch.setattr(quotas, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return lay_out


def version_1(folder, quota):
    return {f"cpu/{folder}cpu.cfs_quota_us": quota, f"cpu/{folder}cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9000000 100000"}, 64),
        (V2, {"job/cpu.max": "250000 100000", "job/step/cpu.max": "800000 100000"}, 3),
        (V2, {"other/cpu.max": "100000 100000"}, 64),
        (V1, version_1("", 200_000), 2),  # Docker mounts the container's own group as the root
        (V1, version_1("", -1) | version_1("job/step/", 600_000), 6),
        (V1, version_1("", -1) | version_1("other/", 100_000), 64),
    ],
)
def test_the_pool_keeps_to_the_cpu_quota(groups, monkeypatch, membership, files, expected):
    groups(membership, files)
    assert threads._default_threads() == expected
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert threads._default_threads() == 7


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        (V2, {"job/memory.max": 5000, "job/step/memory.max": "max"}),
        (V1, {"memory/memory.limit_in_bytes": 2**62, "memory/job/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_memory_check_keeps_to_the_quota(groups, membership, files):
    groups(membership, files)
    assert memory.available_bytes() == 5000


def test_a_system_without_control_groups_has_no_quota(groups):
    assert quotas.cores() == quotas.memory_bytes() == math.inf


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_memory_check_keeps_to_ulimit(limit, usage):
    code = f"""if True:
        import psutil, resource
        from thalweg._backends import memory
        room = psutil.Process().memory_info().{usage} + 300_000_000
        resource.setrlimit(resource.{limit}, (room, room))
        assert memory.fits(2.5e8)
        memory.require(3.5e8, "This", "use less")
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MemoryError: This needs 0.35 GB, but 0." in done.stderr
