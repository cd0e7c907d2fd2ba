"""Making sure that files can be read, without ever hanging on one.

A read on a stuck mount cannot be interrupted, so a child process does it. The child runs this
module, and takes one request as JSON on stdin. Each line that it prints is a JSON object: a part of
the answer, or an empty one as a sign of life. The last has ``done``.

The download of cloud-evicted ("dataless") files is untested on macOS.
"""

import hashlib
import json
import os
import stat
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from msgspec import Struct

from waypost.util import files
from waypost.util.errors import Json, WaypostError
from waypost.util.text import line, random_hex

TRIES = 2
_DOWNLOAD_SECONDS = 10

SILENCE_SECONDS = 15.0
"""The limit is on silence, so a large copy may take as long as it makes progress."""

_CHUNK = 1 << 20
_DATALESS = 0x40000000  # SF_DATALESS in st_flags. Untested on macOS.


class Readiness(Struct):
    path: str
    kind: str = ""
    missing: bool = False
    names: list[str] = []
    """What a directory holds."""
    dataless_before: bool = False
    download_requested: bool = False
    read_verified: bool = False
    dataless_after: bool = False
    errors: list[str] = []

    def fail(self, cause: str) -> None:
        self.errors.append(f"{line(self.path, 500)}: {cause}.")


def materialize(path: str, stage_copy: str = "") -> Json:
    """Check that a path can be read, and copy it to a new file if asked. Both are absolute."""
    (file,) = check_readable([path])
    if stage_copy and file.kind == "directory":
        message = f"{line(path, 500)} is a directory, which cannot be staged."
        raise WaypostError("not_a_file", message, "Name a file in it, or leave out --stage-copy.")
    staged = _stage_copy(file, stage_copy) if stage_copy and file.read_verified else None
    return {
        "ok": not file.errors,
        "path": path,
        "platform": sys.platform,
        "dataless_before": file.dataless_before,
        "download_requested": file.download_requested,
        "read_verified": file.read_verified,
        "dataless_after": file.dataless_after,
        "staged_copy": staged,
        "errors": file.errors,
    }


def check_readable(paths: list[str]) -> list[Readiness]:
    """Read the start of each absolute path, after asking for those that are in the cloud."""
    found = [Readiness(path) for path in paths]
    for file, seen in _ask_about("look", found):
        file.kind, file.dataless_before = seen.get("kind", ""), seen.get("dataless", False)
        file.missing = seen.get("missing", False)
        if "error" in seen or file.kind == "special":
            file.fail(seen.get("error", "a pipe, socket or device, not a regular file"))
    evicted = [file for file in found if file.dataless_before]
    for file in evicted:
        file.download_requested = _download(file.path)
    for file, seen in _ask_about("read", [file for file in found if not file.errors]):
        file.read_verified = "error" not in seen
        file.missing, file.names = seen.get("missing", False), seen.get("names", [])
        if not file.read_verified:
            file.fail(seen["error"])
            if file.dataless_before and not file.download_requested:
                file.fail("it is in the cloud and brctl did not fetch it; download it in Finder")
    for file, seen in _ask_about("look", evicted):
        file.dataless_after = seen.get("dataless", True)
    return found


def _ask_about(job: str, files: list[Readiness]) -> list[tuple[Readiness, Json]]:
    """One child serves all the files, so a stuck mount costs the same time however many it has."""
    results: dict[str, Json] = {}
    pending = [file.path for file in files]
    for _ in range(TRIES):
        if not pending:
            break
        answer = _ask_child({}, job, pending)
        unanswered = [path for path in pending if path not in answer]
        results |= {path: answer[path] for path in pending if path in answer}
        for path in unanswered[1:]:
            results.setdefault(path, {"error": "not tried, because another file was stuck"})
        results |= {path: {"error": answer["error"]} for path in unanswered[:1]}
        # The file that stuck goes last, so that it does not hide the others twice.
        failed = [path for path in pending if path in answer and "error" in answer[path]]
        pending = failed + unanswered[1:] + unanswered[:1]
    return [(file, results[file.path]) for file in files]


def _download(path: str) -> bool:
    """Ask iCloud for a file. Untested on macOS. Reading may fetch it even if this fails."""
    quiet = subprocess.DEVNULL
    try:
        child = subprocess.Popen(
            ["brctl", "download", path], stdin=quiet, stdout=quiet, stderr=quiet
        )
    except OSError:
        return False
    try:
        return child.wait(_DOWNLOAD_SECONDS) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        _end_child(child)


def _stage_copy(file: Readiness, target: str) -> Json | None:
    answer: Json = {}
    try:
        _ask_child(answer, "stage", file.path, target, f".waypost-{random_hex(8)}.tmp")
    finally:
        if "draft" in answer:
            unwanted = ("", []) if "sha256" in answer else (target, answer.get("folders", []))
            _ask_child({}, "discard", answer["draft"], *unwanted)
    if answer.get("exists"):
        message = f"{line(target, 500)} already exists, and a staged copy never overwrites."
        raise WaypostError("file_exists", message, "Give --stage-copy a new path.")
    if "sha256" not in answer:
        file.fail(f"not copied to {line(target, 500)}: {answer['error']}")
        return None
    measured = {name: answer[name] for name in ("byte_size", "sha256")}
    return {"path": target, "read_verified": True, **measured}


def _ask_child(answer: Json, job: str, *arguments: object) -> Json:
    """Fill ``answer`` from one of the child's jobs. It has ``error`` if the job did not end well.

    The caller owns ``answer``, so that it can clean up even after an interrupt.
    """
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "waypost.util.safe_read"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    rows: SimpleQueue[bytes] = SimpleQueue()
    request = json.dumps([job, *arguments]).encode()
    threading.Thread(target=_talk, args=(child, request, rows), daemon=True).start()
    try:
        while (row := rows.get(timeout=SILENCE_SECONDS)).endswith(b"\n"):
            answer.update(json.loads(row))
        if not answer.get("done"):
            answer["error"] = "the process that was reading it died"
    except Empty:
        answer["error"] = f"no answer within {SILENCE_SECONDS:g} seconds"
    finally:
        _end_child(child)
    return answer


def _end_child(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    with suppress(subprocess.TimeoutExpired):  # one that is stuck in the kernel is left behind
        child.wait(1)


def _talk(child: "subprocess.Popen[bytes]", request: bytes, rows: SimpleQueue[bytes]) -> None:
    assert child.stdin and child.stdout
    with suppress(OSError), child.stdout:
        with child.stdin:
            child.stdin.write(request)
        for row in child.stdout:
            rows.put(row)
    rows.put(b"")


def _say(part: Json) -> None:
    print(json.dumps(part), flush=True)


def _cause(error: OSError | ValueError) -> str:
    return str(getattr(error, "strerror", None) or error)


def _failure(path: str, error: OSError | ValueError) -> Json:
    missing = isinstance(error, FileNotFoundError) and not os.path.islink(path)
    return {"error": _cause(error), "missing": missing}


def _kind(mode: int) -> str:
    return "file" if stat.S_ISREG(mode) else "directory" if stat.S_ISDIR(mode) else "special"


def _look(paths: list[str]) -> None:
    """Say what each path is without opening it, which would wait on a pipe or start a download."""
    for path in paths:
        try:
            status = os.stat(path)
            dataless = bool(getattr(status, "st_flags", 0) & _DATALESS)
            _say({path: {"kind": _kind(status.st_mode), "dataless": dataless}})
        except (OSError, ValueError) as error:
            _say({path: _failure(path, error)})


def _read(paths: list[str]) -> None:
    """Read each file's first byte, or list each directory."""
    for path in paths:
        try:
            if os.path.isdir(path):
                with os.scandir(path) as entries:  # a link to a folder could lead in a circle
                    names = [
                        entry.name
                        for entry in entries
                        if not (entry.is_symlink() and entry.is_dir())
                    ]
                _say({path: {"names": sorted(names)}})
            else:
                with open(path, "rb", buffering=0) as file:
                    file.read(1)
                _say({path: {}})
        except OSError as error:
            _say({path: _failure(path, error)})


def _stage(source: str, target: str, draft_name: str) -> None:
    """Copy to a draft, and give that the target's name only once it is verified."""
    if os.path.lexists(target):
        _say({"exists": True})
        return
    folder = os.path.dirname(target)
    missing = []
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    draft = os.path.join(folder, draft_name)
    _say({"draft": draft})
    content, size = _copy(source, draft)
    if _hash(draft) != content:
        raise OSError("the copy differs from what was read")
    _say({"folders": missing})
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        _publish(draft, target)
    except FileExistsError:
        _say({"exists": True})
        return
    files.sync_directory(os.path.dirname(target))
    _say({"byte_size": size, "sha256": content})


def _copy(source: str, draft: str) -> tuple[str, int]:
    content = hashlib.sha256()
    with open(source, "rb") as original:
        before = os.fstat(original.fileno())
        mode = before.st_mode & 0o777 | 0o600  # a private file's copy is private too
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as copy:
            # Bounded by the size, or a file that keeps growing would be followed for ever.
            while copy.tell() <= before.st_size and (chunk := original.read(_CHUNK)):
                content.update(chunk)
                copy.write(chunk)
                if copy.tell() % (32 * _CHUNK) == 0:  # so that the last sync is a short one
                    files.sync(copy.fileno())
                _say({})
            copy.flush()
            files.sync(copy.fileno())
            size = copy.tell()
        if size != before.st_size or os.fstat(original.fileno()).st_mtime_ns != before.st_mtime_ns:
            raise OSError("it changed while it was being copied")
    return content.hexdigest(), size


def _hash(path: str) -> str:
    content = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK):
            content.update(chunk)
            _say({})
    return content.hexdigest()


def _publish(draft: str, target: str) -> None:
    """Unlike a rename, a link fails if the name is taken."""
    try:
        os.link(draft, target)
    except FileExistsError:
        raise
    except OSError:  # no hard links here, so reserve the name first
        open(target, "xb").close()
        try:
            os.replace(draft, target)
        except OSError:
            files.remove(target)
            raise


def _discard(draft: str, target: str, folders: list[str]) -> None:
    """Remove a draft, the target if it is that same file, and the folders if they are empty."""
    with suppress(OSError):
        if os.path.samefile(draft, target):
            files.remove(target)
    files.remove(draft)
    for folder in folders:
        with suppress(OSError):
            os.rmdir(folder)


def _serve() -> None:
    jobs: dict[str, Callable[..., None]] = {
        "look": _look,
        "read": _read,
        "stage": _stage,
        "discard": _discard,
    }
    name, *arguments = json.load(sys.stdin)
    try:
        jobs[name](*arguments)
    except (OSError, ValueError) as error:
        _say({"error": _cause(error)})
    _say({"done": True})


if __name__ == "__main__":
    _serve()
