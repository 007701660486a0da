"""What the tests of `grant` and `revoke` have in common."""

import json
import uuid
from copy import copy
from urllib.error import HTTPError

MASTER_RULES = 'acl = "write"\nkey_prefix "" { policy = "list" }'


class Fleet:
    """A mine of its own in a shared Consul, and a master that may grant tokens for it."""

    def __init__(self, mine, prefix=None, master_token=None):
        self.mine, self.consul, self.prefix = mine, mine.consul, prefix or uuid.uuid4().hex
        self.master_token = master_token or self.consul.new_token(MASTER_RULES)

    def env(self, token):
        return self.mine.env(CONSUL_MINE_PREFIX=self.prefix, CONSUL_HTTP_TOKEN=token)

    def run(self, *words, **options):
        return self.mine.query(*words, env=self.env(self.master_token), **options)

    def grant(self, *flags, code=0, **document):
        done = self.run("grant", *flags, input=json.dumps(document))
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    def may_write(self, token, key):
        return self._is_allowed(token, "DELETE", f"kv/{self.prefix}/{key}")

    def may_have_a_session(self, token, node):
        self.consul.call(
            "PUT", "catalog/register", {"Node": node, "Address": "127.0.0.1", "SkipNodeUpdate": True}
        )
        return self._is_allowed(token, "PUT", "session/create", {"Node": node, "Checks": []})

    def acl_state(self):
        return [self.consul.call("GET", f"acl/{kind}") for kind in ("policies", "tokens")]

    def _is_allowed(self, token, *request):
        consul = copy(self.consul)
        consul.token = token
        try:
            return bool(consul.call(*request))
        except HTTPError as error:
            assert error.code == 403, error.read()
            return False
