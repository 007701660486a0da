"""`watch` and `--wait`."""

import json
import signal
import stat
import time

import pytest

from harness import BIN, Daemon, holds_for, host, wait_for
from harness.watching import answers, lines, web


def test_wait_blocks_until_enough_hosts_are_there_even_through_an_outage(mine, tmp_path):
    mine.consul.kill()
    command = [BIN / "consul-mine", "get", "-G", "role:web", "f", "--min-hosts", "2", "--wait", "2m"]
    waiting = mine.start(Daemon(command, tmp_path / "wait", mine.env()))
    assert mine.query("hosts", "--wait", "1s").returncode == 3
    mine.consul.start()
    mine.fleet(web("a"))
    late = mine.query("hosts", "--min-hosts", "2", "--wait", "1s")
    assert (late.returncode, late.stdout, waiting.running) == (1, "", True)
    mine.fleet(web("b"))
    assert waiting.process.wait(timeout=20) == 0
    assert json.loads(waiting.out) == {"a": True, "b": True}


def test_each_real_change_is_one_line_and_an_idle_watch_asks_nothing(mine, relay):
    mine.fleet(web("a", "b"))
    agent = mine.agent("c", grains={"role": "db"})
    watch = mine.watch("-G", "role:web", "f", "--consul-addr", relay.url)
    expected = [{"a": True, "b": True}]

    def shows(answer):
        expected.append(answer)
        wait_for(lambda: answers(watch) == expected, what=expected)

    wait_for(lambda: answers(watch) == expected)
    agent.ask("send", "f", "1")
    agent.configure(grains={"role": "web"})
    agent.signal(signal.SIGHUP)
    shows({"a": True, "b": True, "c": 1})
    agent.ask("send", "f", "2")
    shows({"a": True, "b": True, "c": 2})
    agent.stop()
    shows({"a": True, "b": True})
    relay.reset()
    holds_for(8, lambda: len(relay.requests) <= 4 and answers(watch) == expected)
    assert watch.stop() == 0


def test_a_target_on_unindexed_grains_is_followed(mine):
    mine.fleet([host("a", cpu_flags=["x"])])
    agent = mine.agent("b")
    agent.ask("send", "f", "1")
    watch = mine.watch("-G", "cpu_flags:x", "f")
    wait_for(lambda: watch.out)
    agent.ask("import", input='{"grains": {"cpu_flags": ["x"]}}')
    wait_for(lambda: answers(watch) == [{"a": True}, {"a": True, "b": 1}])


def test_a_burst_settles_into_one_update(mine):
    mine.fleet(web("a"))
    watch = mine.watch("*", "f", "--settle", "4s")
    wait_for(lambda: watch.out)
    for name in "bcde":
        mine.fleet(web(name))
    wait_for(lambda: len(answers(watch)) > 1)
    assert [list(answer) for answer in answers(watch)] == [["a"], list("abcde")]


@pytest.mark.parametrize("outage", ["long", "maybe too short to notice"])
def test_a_file_and_its_command_see_no_change_through_a_wipe(mine, tmp_path, outage):
    file, runs = tmp_path / "web.json", tmp_path / "runs"
    file.write_text("old")
    file.chmod(0o640)
    mine.fleet(web(*"abcdefgh"), "--ttl", "10s")
    watch = mine.watch("-G", "role:web", "f", "--output-file", file, "--exec", f"cat >> {runs}")
    wait_for(lambda: runs.exists() and runs.read_text())
    first, inode = file.read_text(), file.stat().st_ino
    assert (len(json.loads(first)), stat.S_IMODE(file.stat().st_mode), watch.out) == (8, 0o640, "")
    if outage == "long":
        mine.consul.kill()
        wait_for(lambda: watch.log, 30)
    mine.consul.wipe()
    wait_for(lambda: len(mine.hosts()) == 8, 30)
    mine.fleet(web("i"))
    wait_for(lambda: runs.read_text().count("\n") > 1)
    assert [len(json.loads(line)) for line in runs.read_text().splitlines()] == [8, 9]
    assert file.stat().st_ino != inode, "the file was not replaced by a rename"
    assert watch.log.count("Keeping the last answer") in ([1] if outage == "long" else [0, 1])


def test_a_mass_departure_is_held_until_the_grace_is_over_and_too_few_for_ever(mine):
    last, most = mine.fleet(web("a")), mine.fleet(web(*"bcde"))
    watch = mine.watch("*", "f", "--grace", "4s", "--settle", "1s")
    wait_for(lambda: watch.out)
    stopped = time.monotonic()
    most.stop()
    wait_for(lambda: answers(watch)[1:] == [{"a": True}])
    assert time.monotonic() - stopped >= 4
    assert "holding the old answer" in watch.log and "grace period is over" in watch.log
    # Only its --min-hosts differs, so its empty answer shows that the first has had time for one too.
    control = mine.watch("*", "f", "--grace", "4s", "--settle", "2s", "--min-hosts", "0")
    wait_for(lambda: control.out)
    last.stop()
    wait_for(lambda: answers(control) == [{"a": True}, {}])
    assert len(answers(watch)) == 2 and "fewer than --min-hosts 1" in watch.log


def test_an_index_that_goes_backwards_shows_no_old_value(mine):
    agent = mine.agent("a")
    agent.ask("send", "f", "1")
    snapshot = mine.consul.call("GET", "snapshot", raw=True)
    agent.ask("send", "f", "2")
    watch = mine.watch("*", "f", "--settle", "0")
    control = mine.watch("*", "f", "--settle", "1s", "--grace", "0")
    wait_for(lambda: watch.out and control.out)
    # The agent repairs a restore within moments, unless it is kept from it.
    agent.signal(signal.SIGSTOP)
    mine.consul.call("PUT", "snapshot", snapshot, raw=True)
    wait_for(lambda: answers(control) == [{"a": 2}, {"a": 1}])
    agent.signal(signal.SIGCONT)
    agent.ask("send", "f", "3")
    wait_for(lambda: answers(watch) == [{"a": 2}, {"a": 3}])


def test_the_command_is_retried_runs_alone_and_gets_the_answer_as_data(mine, tmp_path):
    agent = mine.agent("a")
    agent.ask("send", "f", json.dumps(f"$(touch {tmp_path}/injected)"))
    script = (
        "mkdir busy || touch overlap; cat >> seen; test -e allowed; ok=$?; sleep 0.5; rmdir busy; exit $ok"
    )
    watch = mine.watch("*", "f", "--settle", "0", "--exec", f"cd {tmp_path}; {script}")
    wait_for(lambda: lines(tmp_path / "seen")[2:])
    assert watch.log.count("the command failed") >= 2
    (tmp_path / "allowed").touch()
    for value in range(10):
        agent.ask("send", "f", value)
    wait_for(lambda: (tmp_path / "seen").read_text().endswith('{"a":9}\n'))
    assert "$(touch" in (tmp_path / "seen").read_text()
    assert not (tmp_path / "overlap").exists() and not (tmp_path / "injected").exists()


def test_a_file_that_cannot_be_written_for_a_while_catches_up(mine, tmp_path):
    folder = tmp_path / "out"
    mine.fleet(web("a"))
    assert mine.query("watch", "*", "f", "--output-file", folder / "web.json").returncode == 2
    folder.mkdir()
    watch = mine.watch("*", "f", "--output-file", folder / "web.json", "--settle", "0")
    control = mine.watch("*", "f", "--settle", "2s")
    wait_for(lambda: (folder / "web.json").exists() and control.out)
    folder.rename(tmp_path / "away")
    mine.fleet(web("b"))
    wait_for(lambda: answers(control)[1:])
    assert "cannot write" in watch.log
    (tmp_path / "away").rename(folder)
    wait_for(lambda: list(json.loads((folder / "web.json").read_text())) == ["a", "b"])
