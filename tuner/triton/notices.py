"""Warnings that would otherwise come with every new size."""

import logging

log = logging.getLogger("tiletune")

_said: set[object] = set()


def warn_once(topic: object, message: str, level: int = logging.WARNING) -> None:
    if topic not in _said:
        _said.add(topic)
        # It is printed among the output of somebody else's program.
        log.log(level, "tiletune: %s", message)
