"""The code of docs/asking.md, so that the tests run those very lines."""

import re

from harness.process import ROOT


def save_recipe(heading, file):
    """Write the first block of code under a heading to an executable file."""
    page = (ROOT / "docs/asking.md").read_text()
    file.write_text(re.search(rf"^### {re.escape(heading)}\n.*?^```\w+\n(.*?)^```", page, re.M | re.S)[1])
    file.chmod(0o755)
    return file
