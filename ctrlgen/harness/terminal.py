"""Messages and progress on the terminal."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from rich.console import Console, RenderableType
from rich.text import Text

_QUIET_SECONDS = 5.0  # between lines of progress where there is no terminal


def printable(text: str) -> str:
    """`text` with control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def rendered(content: RenderableType) -> bytes:
    """For standard output: coloured on a terminal, and 120 columns wide elsewhere."""
    console = Console()
    console.width = console.width if console.is_terminal else 120
    with console.capture() as captured:
        console.print(content)
    lines = [line.rstrip() for line in captured.get().splitlines()]
    return "\n".join(lines).encode(console.encoding, "backslashreplace")


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Gives a function to name the present activity: shown by a spinner, or in a log by a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status("Starting") as status:
            yield lambda activity: status.update(Text(activity))
        return

    latest, finished = "Starting", threading.Event()

    def note(activity: str) -> None:
        nonlocal latest
        latest = activity

    def repeat() -> None:
        while not finished.wait(_QUIET_SECONDS):
            console.print(Text(f"{latest} ..."))

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield note
    finally:
        finished.set()
        thread.join()
