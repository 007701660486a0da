"""The file server gives a minion the same files as pip."""

import runpy

from harness import ROOT


def test_every_module_has_its_link_in_states():
    script = runpy.run_path(ROOT / "saltext/link.py")
    assert ROOT / "states/_utils/consul_mine_salt/node.py" in script["wanted"]()
    assert script["present"]() == script["wanted"](), "run saltext/link.py"
