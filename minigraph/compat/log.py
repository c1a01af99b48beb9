"""`mx.log`: a logger that is ready to use."""

from __future__ import annotations

import logging
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_FORMAT = "%(levelname).1s%(asctime)s %(process)d %(pathname)s:%(funcName)s:%(lineno)d] %(message)s"
_prepared: set[str] = set()


def get_logger(
    name: str | None = None,
    filename: str | None = None,
    filemode: str | None = None,
    level: int = WARNING,
) -> logging.Logger:
    """The first call for a name sets its level and its destination. The root is left as it is."""
    logger = logging.getLogger(name)
    if name is not None and name not in _prepared:
        if filename:
            logger.addHandler(logging.FileHandler(filename, filemode or "a", encoding="utf-8"))
        else:
            logger.addHandler(handler := logging.StreamHandler())
            handler.setFormatter(logging.Formatter(_FORMAT, "%m%d %H:%M:%S"))
        logger.setLevel(level)
        _prepared.add(name)
    return logger


getLogger = get_logger
