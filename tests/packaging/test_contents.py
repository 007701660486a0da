"""What the packages hold."""

import json
import re
import stat

import pytest

from harness import BIN, TOOLS, clean_env, run

PROGRAMS = ["consul-mine", "consul-mine-agent"]
CONFIG = "etc/consul-mine/agent.yaml"


def out(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    """The .deb, unpacked."""
    folder = tmp_path_factory.mktemp("root")
    out("dpkg-deb", "--raw-extract", package("deb"), folder / "deb")
    return folder / "deb"


def subcommands(program):
    listing = out(BIN / program, "--help").split("Commands:\n")[1].split("\n\n")[0]
    return [name for name in re.findall(r"^  (\w+)", listing, re.MULTILINE) if name != "help"]


def test_the_deb_names_its_version_its_libraries_and_its_config(package, root):
    version = out(BIN / "consul-mine", "--version").split()[1]
    assert out("dpkg-deb", "--field", package("deb"), "Version") == f"{version}-1\n"
    assert "libc6 (>=" in out("dpkg-deb", "--field", package("deb"), "Depends")
    assert (root / "DEBIAN/conffiles").read_text() == f"/{CONFIG}\n"
    assert stat.S_IMODE((root / CONFIG).stat().st_mode) == 0o600
    out("md5sum", "--check", "DEBIAN/md5sums", cwd=root)


def test_the_rpm_holds_what_the_deb_holds(package, root):
    form = "[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags}\n]"
    rows = map(str.split, out("rpm", "--query", "--package", "--qf", form, package("rpm")).splitlines())
    files = {name[1:]: rest for name, *rest in rows if rest[0].startswith("-")}
    in_deb = {
        str(f.relative_to(root)) for top in ("etc", "usr") for f in (root / top).rglob("*") if f.is_file()
    }

    moved = {name.replace("zsh/vendor-completions", "zsh/site-functions") for name in in_deb}
    assert moved ^ files.keys() == {
        "usr/share/doc/consul-mine/copyright",
        "usr/share/licenses/consul-mine/LICENSE",
    }
    assert files[CONFIG] == ["-rw-------", "root", "cn"]
    assert files["usr/bin/consul-mine-agent"] == ["-rwxr-xr-x", "root"]
    assert "libc.so.6" in out("rpm", "--query", "--package", "--requires", package("rpm"))


def test_the_shipped_config_passes_check(root):
    checked = out(root / "usr/bin/consul-mine-agent", "check", "--config", root / CONFIG, "--id", "box")
    assert json.loads(checked)["id"] == "box"


def test_every_setting_that_the_config_shows_is_real(root, tmp_path):
    settings = re.sub(r"^#(?=\w|  )", "", (root / CONFIG).read_text(), flags=re.MULTILINE)
    (tmp_path / "agent.yaml").write_text(re.sub(r"/etc/[\w.-]+", str(tmp_path), settings))
    (tmp_path / "token").write_text("a-token")
    out(TOOLS / "bin/consul", "tls", "ca", "create", cwd=tmp_path)
    out(TOOLS / "bin/consul", "tls", "cert", "create", "-client", cwd=tmp_path)

    checked = json.loads(
        out(root / "usr/bin/consul-mine-agent", "check", "--config", tmp_path / "agent.yaml")
    )

    assert (checked["id"], checked["grains"]["role"]) == ("web1", "web")
    assert checked["mine"]["kernel_release"] == out("uname", "-r").strip()


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_subcommand_has_a_man_page_with_all_its_flags(root, program):
    for name in subcommands(program):
        env = clean_env(MANWIDTH=1000, LC_ALL="C")
        page = out("man", "--manpath", root / "usr/share/man", f"{program}-{name}", env=env)
        flags = re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", out(BIN / program, name, "--help"), re.MULTILINE)
        assert flags
        assert [flag for flag in flags if flag not in page] == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_shell_completes_the_subcommands(root, program):
    share, names = root / "usr/share", set(subcommands(program))
    assert len(names) > 3

    in_bash = """source "$0"; COMP_WORDS=("$1" ""); COMP_CWORD=1
        $(complete -p "$1" | sed -E 's/.*-F ([^ ]+).*/\\1/') "$1" "" "$1"; echo "${COMPREPLY[@]}" """
    assert names <= set(
        out("bash", "-c", in_bash, share / "bash-completion/completions" / program, program).split()
    )

    in_fish = f"source {share}/fish/vendor_completions.d/{program}.fish; complete -C '{program} '"
    assert names <= {line.split("\t")[0] for line in out("fish", "--no-config", "-c", in_fish).splitlines()}

    for_zsh = share / "zsh/vendor-completions" / f"_{program}"
    out("zsh", "-n", for_zsh)
    assert names <= set(re.findall(r"^'(\w+):", for_zsh.read_text(), re.MULTILINE))
