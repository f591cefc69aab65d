"""One file over HTTP, through dropped connections, busy servers and killed processes."""

import logging
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from time import sleep
from typing import Any

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

from dbench import __version__
from dbench.datasets.cache import require_space
from dbench.errors import InputError
from dbench.hashing import digest
from dbench.progress import progress_bar

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 8.0
_STALL_SECONDS = 20.0
# For attempts that get no further than an earlier one. urllib3 cannot resume a body, so `complete` applies it.
_RETRY = Retry(total=6, backoff_factor=1, status_forcelist=(408, 425, 429, 500, 502, 503, 504))
_LONGEST_PAUSE_SECONDS = 600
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
        furthest, retry = self._held(), _RETRY
        while True:
            try:
                return self._attempt()
            except _Setback as setback:
                if self._held() > furthest:
                    furthest, retry = self._held(), _RETRY
                try:
                    retry = retry.increment(error=setback)
                except MaxRetryError:
                    raise self._failure(f"{setback}, {len(retry.history) + 1} times in a row") from setback
                pause = max(setback.wait, retry.get_backoff_time())
                if pause > _LONGEST_PAUSE_SECONDS:
                    raise self._failure(
                        f"{setback}, and asks us to wait {pause / 60:.0f} minutes"
                    ) from setback
                _log.warning("%s: %s. Trying again in %.0f s.", self._destination.name, setback, pause)
                sleep(pause)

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
            if _RETRY.is_retry("GET", status):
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
        require_space(self.path.parent, size - self._held())
        chunks = response.iter_content(1 << 16)
        first = next(chunks, b"")
        if not first:
            raise _Setback("the server's answer is empty")
        if not start:
            if _is_web_page(response, first):
                raise self._failure(
                    "the server sends a web page, such as a login or a warning, in place of the file"
                )
            self.discard()
        if size and (validator or self._is_verified):
            self._note.write_bytes(edition)
        self.has_resumed = bool(start)
        with (
            self.path.open("r+b" if start else "wb") as stream,
            progress_bar(
                self._destination.name, size, "B", initial=start, unit_scale=True, delay=0
            ) as progress,
        ):
            stream.seek(start)
            for chunk in chain([first], chunks):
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


def _is_web_page(response: requests.Response, beginning: bytes) -> bool:
    """By its text, as some hosts label every file as HTML and others none."""
    text = beginning.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return text.startswith(b"<") and (b"<html" in text or "html" in response.headers.get("Content-Type", ""))


def _asked_wait(response: requests.Response) -> float:
    """By Retry-After, or by a used-up quota as Hugging Face states it: `RateLimit: "resolvers";r=0;t=55`."""
    quotas = (
        dict(re.findall(r";\s*(\w+)=(\d{1,9})", one))
        for one in response.headers.get("RateLimit", "").split(",")
    )
    waits = [float(quota.get("t", 0)) for quota in quotas if not int(quota.get("r", 0))]
    with suppress(InvalidHeader, ValueError, OverflowError):
        waits.append(_RETRY.get_retry_after(response.raw) or 0)
    return max(waits, default=0)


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
