"""One file over HTTP, through dropped connections, busy servers and killed processes."""

import logging
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from time import sleep, time
from typing import Any

import requests
from tqdm import tqdm

from dbench.datasets.cache import require_space
from dbench.errors import InputError
from dbench.hashing import digest
from dbench.version import __version__

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 8.0
_STALL_SECONDS = 20.0
# Between attempts that get no further than an earlier one.
_PAUSE_SECONDS = (1, 2, 4, 8, 16, 32)
_LONGEST_PAUSE_SECONDS = 600
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_CONTACT = "DBENCH_CONTACT"


class TransferError(Exception):
    """The message is a clause: "Connection refused"."""


class _Setback(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class _Unreachable(Exception):
    """No connection was made."""


class Transfer:
    """A download that gathers in `path`, beside its destination. Only one process may use it at a time.

    A note beside that says which edition of the file the bytes are from, so that two are never joined.
    `is_verified` means that a checksum will tell too, which allows resuming where the server names no edition.
    `agree` is given the file's size before anything is written, and may raise.
    """

    def __init__(
        self, address: str, destination: Path, is_verified: bool, agree: Callable[[int], None]
    ) -> None:
        self.path = destination.with_name(f"{destination.name}.unfinished")
        self.has_resumed = False
        self._note = destination.with_name(f"{destination.name}.unfinished-edition")
        self._address, self._destination = address, destination
        self._is_verified, self._agree = is_verified, agree
        self._was_answered = False

    def complete(self) -> None:
        """Fetch whatever `path` still lacks."""
        furthest, failures = self._held(), 0
        while True:
            try:
                return self._attempt()
            except _Setback as setback:
                if self._held() > furthest:
                    furthest, failures = self._held(), 0
                if failures == len(_PAUSE_SECONDS):
                    raise self._failure(f"{setback}, {failures + 1} times in a row") from setback
                pause = max(setback.wait, _PAUSE_SECONDS[failures])
                if pause > _LONGEST_PAUSE_SECONDS:
                    raise self._failure(
                        f"{setback}, and asks us to wait {pause / 60:.0f} minutes"
                    ) from setback
                _log.warning("%s: %s. Trying again in %.0f s.", self._destination.name, setback, pause)
                sleep(pause)
                failures += 1

    def keep(self) -> None:
        self.path.replace(self._destination)
        self.discard()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)
        self.has_resumed = False

    def _held(self) -> int:
        """How many bytes an attempt could start after."""
        return self.path.stat().st_size if self.path.exists() and self._note.exists() else 0

    def _failure(self, cause: str) -> TransferError:
        if held := self._held():
            cause += f". Repeat the command to go on from the {held / 1e6:,.1f} MB in {self.path}"
        else:
            self.discard()
        return TransferError(cause)

    def _attempt(self) -> None:
        # The last byte is asked for again, so that a whole file is no special case.
        start = max(0, self._held() - 1)
        headers = {"User-Agent": _user_agent(), "Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        try:
            with requests.Session() as session:
                for scheme in ("http://", "https://"):
                    session.mount(scheme, _PromptAdapter())
                timeout = (_CONNECT_SECONDS / 2, _STALL_SECONDS)
                with session.get(self._address, headers=headers, stream=True, timeout=timeout) as response:
                    self._was_answered = True
                    self._receive(response, start)
        except (_Unreachable, requests.RequestException) as error:
            if isinstance(error, ValueError):
                raise self._failure("it is not an http or https address (check DBENCH_MIRROR)") from error
            cause = _innermost_cause(error)
            if isinstance(error, requests.Timeout):
                cause = f"no answer within {_STALL_SECONDS:g} seconds"
            is_absent = isinstance(error, _Unreachable | requests.Timeout) and not self._was_answered
            if is_absent or isinstance(error, requests.TooManyRedirects):
                raise self._failure(cause) from error
            raise _Setback(cause) from error

    def _receive(self, response: requests.Response, start: int) -> None:
        status = response.status_code
        if status not in (200, 206, 416):
            cause = f"the server answers {status} {response.reason}".strip()
            if status in (403, 429) and not os.environ.get(_CONTACT):
                cause += f" (some hosts want to know who asks: set {_CONTACT} to your email address)"
            if status in _PASSING_STATUSES:
                raise _Setback(cause, _asked_wait(response))
            raise self._failure(cause)

        size, validator = (
            _size(response),
            response.headers.get("ETag") or response.headers.get("Last-Modified"),
        )
        edition = digest([self._address, size, validator]).encode()
        if status == 200:  # the whole file, even if a range was asked for
            start = 0
        elif (
            not response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
            or not size
            or (start and self._note.read_bytes() != edition)
        ):
            self.discard()
            raise _Setback("the file has changed, or the server sent another part of it")

        self._agree(size)
        if not start:
            self.discard()
        require_space(self.path.parent, size - start)
        if size and (validator or self._is_verified):
            self._note.write_bytes(edition)
        self.has_resumed = bool(start)
        with (
            self.path.open("r+b" if start else "wb") as stream,
            tqdm(
                desc=self._destination.name, initial=start, total=size, unit="B", unit_scale=True
            ) as progress,
        ):
            stream.seek(start)
            for chunk in response.iter_content(1 << 16):
                progress.update(stream.write(chunk))
            if size and stream.tell() != size:
                raise _Setback(f"{stream.tell():,} of {size:,} bytes arrived")
            stream.flush()
            os.fsync(stream.fileno())


def _size(response: requests.Response) -> int:
    """That of the whole file, or 0 if it is unknown. The headers of a compressed answer count other bytes."""
    headers = response.headers
    stated = headers.get("Content-Length" if response.status_code == 200 else "Content-Range", "")
    size = stated.rpartition("/")[2]
    return int(size) if size.isdecimal() and headers.get("Content-Encoding", "identity") == "identity" else 0


def _asked_wait(response: requests.Response) -> float:
    """Retry-After holds seconds or a date."""
    asked = response.headers.get("Retry-After", "").strip()
    with suppress(ValueError, OverflowError):
        return mktime_tz(date) - time() if (date := parsedate_tz(asked)) else float(int(asked))
    return 0


def _user_agent() -> str:
    """Wikimedia's policy asks clients to name themselves and someone to write to."""
    contact = os.environ.get(_CONTACT, "").strip()
    if not re.fullmatch(r"[ -~]*", contact):
        raise InputError(f"{_CONTACT} must be one line of ASCII, such as an email address, not {contact!r}.")
    return f"dbench/{__version__}" + (f" ({contact})" if contact else "")


def _innermost_cause(error: BaseException) -> str:
    """That is the readable one: "Connection refused"."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error).rstrip(".")


class _PromptAdapter(requests.adapters.HTTPAdapter):
    """Tells a host that cannot be reached from one that is slow to answer, within `_CONNECT_SECONDS`.

    A socket's timeout does not cover the name lookup, and starts again for each of a host's addresses, so
    behind a firewall it could take minutes. Connecting happens in a thread that we can stop waiting for.
    """

    def get_connection_with_tls_context(self, *arguments: Any, **keywords: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **keywords)
        plain = type(pool).ConnectionCls

        def connect(connection: Any) -> None:
            failures: list[Exception] = []

            def run() -> None:
                try:
                    plain.connect(connection)
                except Exception as error:
                    failures.append(error)

            thread = threading.Thread(target=run, daemon=True)
            thread.start()
            thread.join(_CONNECT_SECONDS)
            if thread.is_alive():
                raise _Unreachable(f"no answer within {_CONNECT_SECONDS:g} seconds")
            if failures:
                raise _Unreachable from failures[0]

        pool.ConnectionCls = type(plain.__name__, (plain,), {"connect": connect})
        return pool
