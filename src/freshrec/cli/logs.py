"""Logs on standard error, as JSON lines or as text. A record's fields come from `extra=`."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import orjson

from freshrec.cli.terminal import printable
from freshrec.settings.commands import LoggingSettings

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time,
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        fields = {name: value for name, value in _fields(record).items() if name not in line}
        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
        return orjson.dumps(line | fields, default=str, option=options).decode()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(
            f"  {name}={value:.6g}" if isinstance(value, float) else f"  {name}={value}"
            for name, value in _fields(record).items()
        )
        start = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname.lower():<7} "
        lines = [start + record.getMessage() + fields]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        return "\n".join(map(printable, lines))


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each line, because a progress bar stands in for it while drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


def configure(settings: LoggingSettings) -> None:
    as_text = (
        sys.stderr.isatty() if settings.log_format == "auto" else settings.log_format == "text"
    )
    handler = _StandardError()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    level = settings.log_level.upper()
    # Libraries stay at warnings: their debug lines hold whole messages and SASL exchanges.
    logging.basicConfig(
        handlers=[handler], level="ERROR" if level == "ERROR" else "WARNING", force=True
    )
    logging.getLogger("freshrec").setLevel(level)
    # The Kafka client logs every failed attempt. We report each outage once, in our own words.
    logging.getLogger("kafka").setLevel("WARNING" if level == "DEBUG" else "CRITICAL")
    logging.captureWarnings(True)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
