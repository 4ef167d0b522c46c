"""What became of each source topic's messages, and whether nearly all are being rejected."""

import logging
from collections import deque

from freshrec.arrays import Flags

_RECENT = 100  # messages that were not passed over
_LEAST = 10
_FAILING_SHARE = 0.9

logger = logging.getLogger(__name__)


class SourceHealth:
    def __init__(self, topic: str) -> None:
        self.counts = {"accepted": 0, "rejected": 0, "passed_over": 0}  # since the start
        self.problem = ""
        self._topic = topic
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._cause = ""

    def note(self, rejected: Flags, passed_over: int, cause: str) -> None:
        """`rejected` has a flag for each message that gave anything: whether none of it was good.

        `cause` is that of the last such message, and must not quote it.
        """
        self.counts["rejected"] += int(rejected.sum())
        self.counts["accepted"] += int((~rejected).sum())
        self.counts["passed_over"] += passed_over
        self._recent.extend(rejected[-_RECENT:].tolist())
        self._cause = cause or self._cause
        bad, judged = sum(self._recent), len(self._recent)
        before, self.problem = self.problem, ""
        if judged >= _LEAST and bad >= _FAILING_SHARE * judged:
            self.problem = (
                f"{bad} of the last {judged} messages of the source {self._topic} were rejected, "
                f"the last as {self._cause}. See `freshrec rejections`."
            )
        if self.problem and not before:
            logger.warning("%s", self.problem)
        elif before and not self.problem:
            logger.info("The messages of the source %s are accepted again.", self._topic)
