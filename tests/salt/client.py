"""Runs under Salt's Python: the `salt` command, less the second that it takes to start.

Each line of input is [minions, function, words], and each line of output the minions' replies.
"""

import json
import sys

import salt.client
import salt.utils.args

with salt.client.get_local_client(sys.argv[1]) as client:
    for line in sys.stdin:
        minions, function, words = json.loads(line)
        arguments = salt.utils.args.parse_input(words)
        print(
            json.dumps(client.cmd(minions, function, arguments, tgt_type="list", full_return=True)),
            flush=True,
        )
