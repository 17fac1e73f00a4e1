"""From NAME.h and NAME.c to machine code: a shared library for the host, or an image for the emulator."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ctrlgen.render.environment import TEMPLATES
from ctrlgen.render.library import render_binding
from ctrlgen.runtime.cache import Entry, cached
from ctrlgen.runtime.compiler import Compiler, compiler_for
from ctrlgen.runtime.extra import require

Sources = Callable[[], tuple[dict[str, str], list[str]]]  # NAME.h and NAME.c by file name, and warnings


@dataclass(frozen=True)
class Binary:
    name: str
    compiler: Compiler
    object_file: Path  # of NAME.c alone
    linked_file: Path
    lanes: int
    stack_usage: str  # GCC's report; Clang writes its own into the object
    notes: list[str]


def compile_binary(identity: str, sources: Sources, name: str, compiler: Compiler) -> Binary:
    """`sources` and the compiler are called only if the cache has nothing for `identity`."""
    target, linker = compiler.target, compiler
    if target.is_emulated:
        require(f"The target '{target.name}'", "unicorn", "elftools")
        if compiler.family != "gcc":  # a plain Clang has no linker or soft-float routines for microcontrollers
            linker = compiler_for(target)

    def make(folder: Path) -> Entry:
        files, notes = sources()
        (folder / "include").mkdir()
        extras = {"ctrlgen-binding.c": render_binding(name), "include/string.h": _string_header()}
        for file, text in (files | extras).items():
            (folder / file).write_text(text, encoding="utf-8")
        search = ["-idirafter", "include"] if target.is_emulated else []
        frames = "-fstack-usage" if compiler.family == "gcc" else "-fstack-size-section"
        objects = [f"{name}.o", "ctrlgen-binding.o"]
        compiler.run(*search, frames, "-c", f"{name}.c", "-o", objects[0], folder=folder)
        compiler.run("-fdata-sections", "-c", "ctrlgen-binding.c", "-o", objects[1], folder=folder)
        if target.is_emulated:
            from ctrlgen.runtime.image import link_image

            linked = link_image(folder, objects, compiler, linker)
        else:
            linked = folder / "library.so"
            linker.run("-shared", "-o", linked.name, *objects, folder=folder)
        facts = {
            "lanes": int(compiler.macros_of(folder / f"{name}.c").get("LANES", 1)) if target.lanes > 1 else 1,
            "stack_usage": "".join(path.read_text(errors="replace") for path in folder.glob("*.su")),
            "notes": notes,
        }
        return Entry({"object_file": folder / objects[0], "linked_file": linked}, facts)

    entry = cached((identity, name, compiler, linker), make)
    return Binary(name, compiler, entry.files["object_file"], entry.files["linked_file"], **entry.facts)


def _string_header() -> str:
    return TEMPLATES.get_template("emulator/string.h.jinja").render()
