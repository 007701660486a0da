"""Run with Salt's Python: print Salt's os grains for each {"name", "files"} line of standard input."""

import json
import os
import platform
import sys
import tempfile
from pathlib import Path
from unittest import mock

import distro
import salt.grains.core as core
import salt.utils.files
import salt.utils.platform

NAMES = {"os", "os_family", "oscodename", "osfullname", "osrelease"}


def os_grains(root: str) -> dict[str, object]:
    """Salt's own logic, on the release files under `root`."""
    is_file, fopen = os.path.isfile, salt.utils.files.fopen
    with (
        mock.patch.object(salt.utils.platform, "distro", distro.LinuxDistribution(root_dir=root)),
        mock.patch.object(platform, "_os_release_candidates", [f"{root}/etc/os-release"]),
        mock.patch("salt.utils.files.fopen", lambda path, *rest: fopen(root + path, *rest)),
        mock.patch("os.path.isfile", lambda path: is_file(root + path.removeprefix(root))),
    ):
        grains = {name: value for name, value in core._linux_distribution_data().items() if name in NAMES}
    if grains["osrelease"]:
        grains.update(core._osrelease_data(grains["os"], grains["osfullname"], grains["osrelease"]))
    return grains


def main() -> None:
    for line in sys.stdin:
        case = json.loads(line)
        with tempfile.TemporaryDirectory() as root:
            Path(root, "etc").mkdir()
            for path, text in case["files"].items():
                Path(root + path).write_text(text)
            print(json.dumps({**case, "grains": os_grains(root)}))


if __name__ == "__main__":
    main()
