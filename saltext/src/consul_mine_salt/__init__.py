"""The workings of the Salt extension, free of the loader's globals.

This is a top-level package because the file server syncs it to `_utils/`, where it must have the
same name as when pip installs it.
"""

import time

IMPORTED_AT = time.time()
