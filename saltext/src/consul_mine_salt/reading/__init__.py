"""Answering `mine.get`.

`read` takes the call, and `rules` say which hosts count. `query` asks Consul, `answer` adds what only
the master has, and `absence` refuses an answer that hosts which are down have emptied. `calls` notes
each call, for the runners `readers` and `check`.
"""
