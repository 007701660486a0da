"""A reader that asks again and again while something happens, and keeps every answer."""

import itertools
import json
import threading
import time
from typing import Any, NamedTuple

from harness.process import wait_for


class Read(NamedTuple):
    start: float
    question: list[str]
    code: int
    answer: Any
    error: str


class Reader:
    """Asks the questions in turn for as long as its `with` block lasts, and once more at each end."""

    def __init__(self, mine, *questions, pause=0.1):
        self._mine, self._questions, self._pause = mine, questions, pause
        self._done, self._thread = threading.Event(), threading.Thread(target=self._ask)
        self.reads = []

    def __enter__(self):
        self._thread.start()
        try:
            self.wait_for_answers()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, error, *_):
        try:
            if not error:
                self.wait_for_answers()
        finally:
            self._stop()

    def _stop(self):
        self._done.set()
        self._thread.join()

    def _ask(self):
        for question in itertools.cycle(self._questions):
            start, done = time.monotonic(), self._mine.query(*question)
            answer = json.loads(done.stdout) if done.returncode == 0 else None
            self.reads.append(Read(start, question, done.returncode, answer, done.stderr))
            if self._done.wait(self._pause):
                return

    def answers(self, question=None, since=0):
        """Those with exit 0."""
        reads = (read for read in self.reads if read.code == 0 and read.start >= since)
        return [read.answer for read in reads if question in (None, read.question)]

    def wait_for_answers(self):
        """Until each question has been asked anew, and answered."""
        now = time.monotonic()
        wait_for(lambda: all(self.answers(question, now) for question in self._questions), 90, "answers")

    def failures(self):
        return [read for read in self.reads if read.code != 0]
