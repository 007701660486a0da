"""`make demo`: a Consul and three agents on loopback. One is killed, and drops out of the answer."""

import math
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import Mine

TTL = 10
ROLES = {"web1": "web", "web2": "web", "db1": "db"}
QUERY = ["get", "-G", "role:web", "network.ip_addrs", "--out", "table"]


def show_query(mine: Mine, *flags: str) -> None:
    done = mine.query(*QUERY, *flags)
    print(f"\n$ consul-mine {shlex.join([*QUERY, *flags])}\n{done.stdout}")
    if done.returncode:
        sys.exit(done.stderr)


def count_down(mine: Mine, host_id: str) -> float:
    """Wait for the host to leave, and return how long that took."""
    killed, shown = time.monotonic(), None
    while host_id in mine.hosts():
        left = math.ceil(2 * TTL - (time.monotonic() - killed))
        if left < -TTL:
            sys.exit(f"\n{host_id} did not expire")
        if left != shown and left > 0:
            print(left, end=" ", flush=True)
            shown = left
        time.sleep(0.1)
    return time.monotonic() - killed


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as folder, Mine(Path(folder)) as mine:
        agents = {
            name: mine.agent(name, ttl=f"{TTL}s", grains={"role": role}) for name, role in ROLES.items()
        }
        print(f"Started Consul on loopback, and agents for {', '.join(agents)} with a TTL of {TTL} s.")
        show_query(mine)
        print(f"Killing web2 with SIGKILL. It has to be gone within 2 x TTL = {2 * TTL} s:")
        agents["web2"].kill()
        print(f"gone after {count_down(mine, 'web2'):.1f} s.")
        show_query(mine)
        print("Its last values stay for two days, for readers that want the whole fleet.")
        show_query(mine, "--include-down")
    print("Stopped everything, and removed its files.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
