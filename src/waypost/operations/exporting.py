"""Writing the workspace out."""

from collections.abc import Iterable
from typing import Annotated

from waypost.exports import table, target
from waypost.operations.operation import Operation, Reply, doc
from waypost.store.workspace import Workspace
from waypost.util.text import plural

_NAMES = ", ".join(one.name for one in table.FORMATS)


class Export(Operation, kw_only=True):
    """Write a backup that `import` restores exactly, an HTML report, or the plan."""

    ROLES = ()
    DELIVERS = False  # steering must not end up in the file
    WAKES = False

    format: Annotated[
        str, doc(f"One of: {_NAMES}. Default: what FILE's name suggests, else journal.", "FORMAT")
    ] = ""
    output: Annotated[str, doc("The file to write. Default: standard output.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        chosen = table.choose(self.format, self.output)
        path = target.check(ws.paths, self.output) if self.output not in ("", "-") else ""
        if damage := ws.store.damage():
            ws.store.notices.append(damage)
        chunks, size = chosen.render(ws), 0

        def counted() -> Iterable[bytes]:
            nonlocal size
            for chunk in chunks:
                size += len(chunk)
                yield chunk

        content, text = None, ""
        if path:
            target.write(path, counted())
            text = f"Wrote {self.output} ({chosen.name}, {plural(size, 'byte')})."
        elif ws.write_output:
            ws.write_output(counted())
        else:
            content = text = b"".join(counted()).decode()
        data = {"format": chosen.name, "path": path or None, "bytes": size, "content": content}
        return Reply(data, text)
