"""How `watch` runs its command and keeps its file."""

import signal
from pathlib import Path

import pytest

from harness import free_port, run, wait_for
from harness.watching import answers, lines, web

# The child is deaf to SIGTERM, and is not the shell that the watch started.
HANG = "sh -c 'trap \"\" TERM; echo $$ >> {}; exec sleep 100' & wait"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_commands_whole_process_group_ends_with_the_watch(mine, tmp_path):
    mine.fleet(web("a"))
    hanging = mine.watch("*", "f", "--exec", HANG.format(tmp_path / "pids"))
    script = f"cd {tmp_path}; echo > started; until test -e go; do sleep 0.05; done; echo > finished"
    brief = mine.watch("*", "f", "--exec", script)
    wait_for(lambda: lines(tmp_path / "pids") and lines(tmp_path / "started"))
    brief.signal(signal.SIGTERM)
    (tmp_path / "go").touch()
    assert (hanging.stop(), brief.process.wait(timeout=30)) == (0, 0)
    wait_for(lambda: not is_running(lines(tmp_path / "pids")[0]))
    assert (tmp_path / "finished").exists()


def test_a_command_that_hangs_is_ended_and_tried_again(mine, tmp_path):
    mine.fleet(web("a"))
    script = f"cd {tmp_path}; if test -s pids; then cat > answer; else {HANG.format('pids')}; fi"
    watch = mine.watch("*", "f", "--exec-timeout", "1s", "--exec", script)
    wait_for(lambda: lines(tmp_path / "answer") == ['{"a":true}'], 30)
    assert not is_running(lines(tmp_path / "pids")[0]) and "--exec-timeout 1s" in watch.log


def test_splay_spreads_the_commands_of_many_watches_and_delays_no_stop(mine, tmp_path):
    mine.fleet(web("a"))
    late = mine.watch("*", "f", "--splay", "1y", "--exec", f"touch {tmp_path}/ran")
    for _ in range(12):
        mine.watch("*", "f", "--splay", "3s", "--exec", f"date +%s.%N >> {tmp_path}/runs")
    wait_for(lambda: len(lines(tmp_path / "runs")) == 12, 30)
    (tmp_path / "runs").unlink()
    mine.fleet(web("b"))
    wait_for(lambda: len(lines(tmp_path / "runs")) == 12, 30)
    times = [float(line) for line in lines(tmp_path / "runs")]
    # Twelve even draws are this close once in a million times.
    assert max(times) - min(times) > 0.7
    wait_for(lambda: len(answers(late)) == 2)
    assert (late.stop(), (tmp_path / "ran").exists()) == (0, False)


def test_sighup_reads_again_and_puts_the_file_back(mine, relay, tmp_path):
    file, runs = tmp_path / "web.json", tmp_path / "runs"
    mine.fleet(web("a"))
    watch = mine.watch(
        "*", "f", "--output-file", file, "--exec", f"cat >> {runs}", "--consul-addr", relay.url
    )
    wait_for(lambda: lines(runs))
    file.write_text("spoiled")
    relay.reset()
    watch.signal(signal.SIGHUP)
    wait_for(lambda: lines(file) == ['{"a":true}'] and lines(runs) == lines(file) * 2)
    wait_for(lambda: any(request.path.startswith("/v1/txn") for request in relay.requests))
    assert watch.stop() == 0


@pytest.mark.parametrize(
    "content, flags, runs_first",
    [
        ('{"a":true}\n', ["--skip-unchanged"], False),
        ("{}\n", ["--skip-unchanged"], True),
        ('{"a":true}\n', [], True),
    ],
)
def test_a_flag_skips_the_command_when_the_file_holds_the_answer(
    mine, relay, tmp_path, content, flags, runs_first
):
    file, runs = tmp_path / "web.json", tmp_path / "runs"
    file.write_text(content)
    mine.fleet(web("a"))
    mine.watch(
        "*", "f", "--output-file", file, "--exec", f"cat >> {runs}", "--consul-addr", relay.url, *flags
    )
    wait_for(lambda: any("wait=" in request.path for request in relay.requests))
    mine.fleet(web("b"))
    wait_for(lambda: '{"a":true,"b":true}' in lines(runs))
    assert ('{"a":true}' in lines(runs)) == runs_first


@pytest.mark.parametrize(
    "flags, named",
    [
        (["--splay", "1s"], "--exec"),
        (["--exec", "true", "--exec-timeout", "0"], "longer than zero"),
        (["--exec", "true", "--skip-unchanged"], "--output-file"),
    ],
)
def test_a_flag_that_could_have_no_effect_is_refused(flags, named):
    done = run("consul-mine", "watch", "*", "f", "--consul-addr", f"127.0.0.1:{free_port()}", *flags)
    assert (done.returncode, named in done.stderr) == (2, True)


def test_a_file_that_is_a_mount_point_gets_advice(mine, tmp_path):
    mine.fleet(web("a"))
    for name in ("source", "web.json"):
        (tmp_path / name).write_text("old")
    script = "mount --bind source web.json && exec consul-mine watch '*' f --output-file web.json"
    done = run("unshare", "--map-root-user", "--mount", "sh", "-c", script, env=mine.env(), cwd=tmp_path)
    assert (done.returncode, "mount the folder" in done.stderr) == (2, True)
