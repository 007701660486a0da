"""zypper refuses an rpm that is not signed, so the formula checks it against SHA256SUMS in its place."""

import hashlib

import pytest

from harness import clean_env, run

from .rig import STATES, Masterless

RPM = "consul-mine-1.2.3-1.x86_64.rpm"
pytestmark = pytest.mark.only_salt("3006")


@pytest.fixture
def chunks(version, tmp_path):
    """The formula's states for a package setting, by id."""
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/SHA256SUMS").write_text(
        f"{'0' * 64}  other.rpm\n{hashlib.sha256(b'rpm').hexdigest()}  {RPM}\n"
    )
    grains = {"os_family": "Suse", "osarch": "x86_64"}
    minion = Masterless(version, tmp_path / "m", clean_env(), [tmp_path, STATES], grains=grains)

    def show(package):
        pillar = {"consul_mine": {"package": package}}
        return {
            c["__id__"]: c for c in minion.call("state.show_low_sls", "consul_mine.package", pillar=pillar)
        }

    return show


@pytest.mark.parametrize(
    "package", [{"folder": "salt://dist", "version": "1.2.3"}, {"source": f"salt://dist/{RPM}"}]
)
def test_the_sum_stands_in_for_a_signature(chunks, package, tmp_path):
    states = chunks(package)
    install = states["consul-mine-package"]
    assert install["skip_verify"] is True and {"cmd": "consul-mine-download-check"} in install["require"]

    download = tmp_path / states["consul-mine-download"]["name"]
    download.parent.mkdir()
    for content, code in [("rpm", 0), ("damaged", 1)]:
        download.write_text(content)
        assert run("sh", "-c", states["consul-mine-download-check"]["name"]).returncode == code


def test_an_rpm_with_no_sum_is_left_to_zyppers_check(chunks):
    assert "skip_verify" not in chunks({"source": "salt://signed/consul-mine.rpm"})["consul-mine-package"]
