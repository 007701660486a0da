"""The forms for other tools, read by the real Ansible and the real Prometheus."""

import json
import urllib.request

from harness import Daemon, clean_env, free_port, host, run, wait_for

FLEET = [
    {
        **host(
            "web1", ["127.0.0.10", "127.0.0.11"], roles=["web", "tls-on"], cloud={"zone": "ams-1"}, env="тест"
        ),
        "address": "127.0.0.11",
    },
    host("db1", "::1", roles=["db", "{{ lookup('pipe', 'id') }}"], env="прод"),
    host("templated", ["{{ lookup('pipe', 'id') }}"], roles=["web"]),
    host("range[1:3]", ["127.0.0.12"]),
    host("unplugged", []),
]


def test_ansible_reads_the_inventory(mine, tmp_path):
    mine.fleet(FLEET)
    done = mine.query("get", "*", "f", "--out", "ansible", "--group-by", "roles,cloud:zone,env")
    assert all(f"{name} was left out" in done.stderr for name in ["templated", "range[1:3]", "unplugged"])
    assert "{{" not in done.stdout
    (tmp_path / "inventory.json").write_text(done.stdout)
    env = clean_env(HOME=tmp_path, LC_ALL="C.UTF-8", ANSIBLE_INVENTORY_UNPARSED_FAILED="true")
    listed = run("ansible-inventory", "--inventory", tmp_path / "inventory.json", "--list", env=env)
    assert (listed.returncode, listed.stderr) == (0, "")
    inventory = json.loads(listed.stdout)
    assert inventory["_meta"]["hostvars"] == {
        "web1": {"ansible_host": "127.0.0.11"},
        "db1": {"ansible_host": "::1"},
    }
    groups = {
        "roles_web": ["web1"],
        "roles_tls_on": ["web1"],
        "roles_db": ["db1"],
        "cloud_zone_ams_1": ["web1"],
        "env_тест": ["web1"],
        "env_прод": ["db1"],
    }
    assert {name: inventory[name]["hosts"] for name in groups} == groups


def test_prometheus_discovers_the_targets_of_a_watched_file(mine, tmp_path):
    mine.fleet(FLEET[:1])
    file, port, scraped = tmp_path / "targets.json", free_port(), free_port()
    mine.watch(
        "*",
        "f",
        "--out",
        "prometheus",
        "--port",
        scraped,
        "--label",
        "roles,cloud:zone",
        "--output-file",
        file,
    )
    job = {"job_name": "node", "file_sd_configs": [{"files": [str(file)]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/tsdb"]
    mine.start(
        Daemon(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], tmp_path / "prometheus")
    )

    def targets():
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/targets", timeout=10) as reply:
                return {
                    t["labels"]["minion_id"]: t["labels"] for t in json.load(reply)["data"]["activeTargets"]
                }
        except OSError:
            return {}

    labels = {
        "instance": f"127.0.0.11:{scraped}",
        "job": "node",
        "minion_id": "web1",
        "roles": "web,tls-on",
        "cloud_zone": "ams-1",
    }
    assert wait_for(targets, 60, every=0.5) == {"web1": labels}
    mine.fleet(FLEET[1:2])
    assert wait_for(lambda: targets().get("db1"), 60, every=0.5)["instance"] == f"[::1]:{scraped}"
