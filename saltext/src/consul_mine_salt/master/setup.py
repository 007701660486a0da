"""Sets a master up, and tells whether one is."""

from __future__ import annotations

import copy
import fcntl
import glob
import importlib.util
import json
import os
import pwd
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import salt.config
import salt.utils.yaml

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Mode, Node

ENGINE = "consul_mine_keeper"

_FILE = "consul_mine.conf"
_HEADER = """\
# Written by `state.apply consul_mine.master`. Put options of your own in another file of this folder.
# A key here hides the same key of the main config, so what that has is repeated here.
"""
# The entry that each list of the master's config needs.
_ENTRIES = {"ext_pillar": "consul_mine", "engines": ENGINE}
_APPLY = "apply the state consul_mine.master on the master's host, and restart salt-master"
_SECONDS_FOR_AN_ENGINE_TO_START = 15
_SECONDS_FOR_A_SYNC = 300


def wanted(
    main: Mapping[str, Any], others: Mapping[str, Any], mode: str | None, last_mode: str | None
) -> dict[str, Any]:
    """The content of our file, given the main config and the other files of master.d, merged. No I/O.

    Salt merges the files of master.d with each other, but each of their keys hides that of the main config.
    """
    carried = {key: copy.deepcopy(main.get(key)) for key in ("consul_mine", *_ENTRIES) if key not in others}
    options = dict(carried.get("consul_mine") or {})
    if own_mode := (others.get("consul_mine") or {}).get("mode"):
        if mode not in (None, own_mode):
            raise MineError(f"another file of master.d sets the mode {own_mode}; take it out of there")
    else:
        options["mode"] = mode or options.get("mode") or last_mode or Mode.CONSUL.value
    content: dict[str, Any] = {"consul_mine": options} if options else {}
    for key, name in _ENTRIES.items():
        entries = _as_list(carried.get(key))
        if not _has(entries, name) and not _has(others.get(key), name):
            entries.append({name: {}})
        if entries:
            # Salt can merge a mapping only with a mapping.
            content[key] = {name: {}} if isinstance(others.get(key), Mapping) else entries
    return content


def configure(config_dir: Path, mode: str | None, test: bool) -> dict[str, Any]:
    """Returns what changed, or would. The options stay out of that, since they may hold a token."""
    main_file = config_dir / "master"
    if not main_file.is_file() and not (config_dir / "master.d").is_dir():
        raise MineError(f"{config_dir} has no master's config; set consul_mine:master:config_dir in pillar")
    if mode not in (None, *(known.value for known in Mode)):
        raise MineError(f"consul_mine:master:mode is {mode!r}; use stock, mirror or consul")
    try:
        opts = _read(main_file)
        file, content = _plan(main_file, mode)
        changes: dict[str, Any] = {}
        if not test and (synced := _sync_extension(config_dir, opts)):
            changes["synced"] = synced
        text = _HEADER + salt.utils.yaml.safe_dump(content, default_flow_style=False)
        if not file.exists() or file.read_text(encoding="utf-8") != text:
            changes["written"] = str(file)
            if not test:
                _write(file, text, opts["user"], is_secret=_holds_more_than_ours(content))
        if not test and (missing := _missing(_read(main_file))):
            raise MineError(f"a file that the master's `include` names hides {file}; add there: {missing[0]}")
    except (OSError, KeyError, subprocess.TimeoutExpired) as error:
        raise MineError(f"cannot set up the master of {config_dir}: {error}") from None
    return changes


def has_pillar(opts: Mapping[str, Any]) -> bool:
    return _has(opts.get("ext_pillar"), _ENTRIES["ext_pillar"])


def problems(node: Node) -> list[str]:
    """What keeps this master from doing its part, each with its fix."""
    found = [f"The master's config lacks `{entry}`: {_APPLY}." for entry in _missing(node.opts)]
    if found:
        return found
    status = _engine_status(node)
    if status is None:
        return [f"The engine {ENGINE} is not running, so a deleted key would not evict: restart salt-master."]
    if not status["has_pillar"]:
        found.append("The running master lacks the external pillar: restart salt-master.")
    if status["cannot_evict"]:
        found.append(
            f"A deleted key would not evict: {status['cannot_evict']}. "
            "If Consul has ACLs, set consul_mine:acl_token in the master's config, and restart salt-master."
        )
    return found


class EngineStatus:
    """What a running engine tells `problems`. Its lock on the file goes when it dies."""

    def __init__(self, node: Node) -> None:
        self._has_pillar = has_pillar(node.opts)
        self._file = _status_file(node).open("w", encoding="utf-8")
        self._text = ""
        fcntl.flock(self._file, fcntl.LOCK_SH)

    def set(self, cannot_evict: str | None) -> None:
        text = json.dumps({"has_pillar": self._has_pillar, "cannot_evict": cannot_evict})
        if text != self._text:
            self._file.seek(0)
            self._file.write(text)
            self._file.truncate()
            self._text = text

    def close(self) -> None:
        self._file.close()


def _engine_status(node: Node) -> dict[str, Any] | None:
    deadline = time.monotonic() + _SECONDS_FOR_AN_ENGINE_TO_START
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ValueError), _status_file(node).open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.load(file))
        time.sleep(0.25)
    return None


def _status_file(node: Node) -> Path:
    return Path(node.opts["cachedir"], "consul_mine_engine.json")


def _missing(opts: Mapping[str, Any]) -> list[str]:
    return [f"{key}: [{name}: {{}}]" for key, name in _ENTRIES.items() if not _has(opts.get(key), name)]


def _as_list(entries: Any) -> list[Any]:
    if isinstance(entries, Mapping):
        return [{name: options} for name, options in entries.items()]
    return list(entries or [])


def _has(entries: object, name: str) -> bool:
    def names(entry: Any) -> list[Any]:
        if not isinstance(entry, Mapping):
            return [entry]
        return [o.get("engine_module", n) if isinstance(o, Mapping) else n for n, o in entry.items()]

    return any(name in names(entry) for entry in _as_list(entries))


def _read(main_file: Path) -> Mapping[str, Any]:
    path = list(sys.path)
    try:
        return dict(salt.config.master_config(str(main_file)))
    finally:
        # Salt has put the master's modules first, and this process is a minion's.
        sys.path[:] = path


def _plan(main_file: Path, mode: str | None) -> tuple[Path, dict[str, Any]]:
    usual_file = salt.config.DEFAULT_MASTER_OPTS["conf_file"]
    main = (
        salt.config.load_config(str(main_file), "SALT_MASTER_CONFIG", usual_file)
        if main_file.is_file()
        else {}
    )
    pattern = main_file.parent / main.get("default_include", "master.d/*.conf")
    file = pattern.with_name(_FILE)
    if file.exists() and not file.read_text(encoding="utf-8").startswith(_HEADER[:48]):
        # The name is the obvious one for a file written by hand.
        file = pattern.with_name("consul_mine_state.conf")
    paths = [glob.escape(path) for path in sorted(glob.glob(str(pattern))) if Path(path) != file]
    others = salt.config.include_config(paths, str(main_file), verbose=False)
    last = salt.config.include_config([glob.escape(str(file))], str(main_file), verbose=False)
    content = wanted(main, others, mode, (last.get("consul_mine") or {}).get("mode"))
    # Plain dicts and lists, which dump as plain YAML.
    return file, json.loads(json.dumps(content, default=str))


def _holds_more_than_ours(content: Mapping[str, Any]) -> bool:
    ours = all(content.get(key) in (None, [{name: {}}], {name: {}}) for key, name in _ENTRIES.items())
    return not ours or bool(content.get("consul_mine", {}).keys() - {"mode"})


def _write(file: Path, text: str, user: str, is_secret: bool) -> None:
    if not file.parent.is_dir():
        file.parent.mkdir()
        file.parent.chmod(0o755)
    new = file.with_suffix(".new")
    with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as opened:
        opened.write(text)
        if is_secret and os.geteuid() == 0:
            os.fchown(opened.fileno(), pwd.getpwnam(user).pw_uid, -1)
    new.chmod(0o600 if is_secret else 0o644)
    new.replace(file)


def _sync_extension(config_dir: Path, opts: Mapping[str, Any]) -> list[str]:
    """Gives the master the extension from its file server, unless pip has installed it."""
    with suppress(ImportError):
        if importlib.util.find_spec("saltext.consul_mine"):
            return []
    folders = [str(Path(sys.argv[0]).parent), os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    salt_run = shutil.which("salt-run", path=os.pathsep.join(folders))
    if salt_run is None:
        raise MineError("salt-run is not on Salt's PATH; apply this state on the master's host")
    # As root, salt-run would leave a log file that the master's own user cannot write.
    as_user: dict[str, Any] = {}
    if os.geteuid() == 0:
        user = pwd.getpwnam(opts["user"])
        groups, env = os.getgrouplist(user.pw_name, user.pw_gid), {**os.environ, "HOME": user.pw_dir}
        as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups, "env": env}
    run = partial(
        subprocess.run, cwd="/", capture_output=True, text=True, timeout=_SECONDS_FOR_A_SYNC, **as_user
    )
    # salt-run needs this folder, which a master makes at its first start.
    run(["mkdir", "-p", Path(opts["cachedir"], "proc")])
    done = run([salt_run, f"--config-dir={config_dir.absolute()}", "--out=json", "saltutil.sync_all"])
    if done.returncode != 0:
        raise MineError(f"salt-run saltutil.sync_all failed: {done.stdout}{done.stderr}")
    if not Path(opts["extension_modules"], "engines", f"{ENGINE}.py").exists():
        raise MineError("the master lacks the extension; add the folder states/ to its file_roots")
    with suppress(ValueError):
        return sorted(kind for kind, names in json.loads(done.stdout).items() if names)
    return []
