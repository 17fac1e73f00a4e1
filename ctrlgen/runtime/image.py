"""The emulated memory map, and linking a controller into it."""

from pathlib import Path

from ctrlgen.render.environment import TEMPLATES
from ctrlgen.runtime.compiler import Compiler
from ctrlgen.runtime.elf import Elf
from ctrlgen.runtime.symbols import is_foreign

# Nothing is mapped at zero or between regions, so that a stray access faults.
RETURN = 0x0400_0000  # where every call returns to
LAYOUT = 0x0600_0000  # read from the file, and never mapped
FLASH, FLASH_SIZE = 0x0800_0000, 16 << 20
STACK, STACK_SIZE = 0x1000_0000, 1 << 20
GLOBALS = 0x1800_0000
RAM, RAM_SIZE = 0x2000_0000, 16 << 20


def link_image(folder: Path, objects: list[str], compiler: Compiler, linker: Compiler) -> Path:
    """Link `objects`, the controller's first, with the memory functions and the compiler's routines."""
    controller = Elf(folder / objects[0])
    context = {
        "exports": controller.exports,
        "foreign": [symbol for symbol in controller.undefined if is_foreign(symbol)],
        "layout": LAYOUT,
        "flash": FLASH,
        "globals": GLOBALS,
    }
    for file, template in (("ctrlgen-support.c", "support.c"), ("image.ld", "image.ld")):
        (folder / file).write_text(TEMPLATES.get_template(f"emulator/{template}.jinja").render(context))
    is_gcc = compiler.family == "gcc"
    own_loops = ["-ffreestanding", *(["-fno-tree-loop-distribute-patterns"] if is_gcc else [])]  # not calls of memcpy
    compiler.run("-O2", "-w", *own_loops, "-c", "ctrlgen-support.c", "-o", "ctrlgen-support.o", folder=folder)
    libraries = ["-nostdlib", "-lgcc"] if is_gcc else ["-g"]  # zig strips the symbols under -g0
    options = ["-Wl,-T,image.ld", "-Wl,--gc-sections", "-o", "image.elf"]
    linker.run(*options, *objects, "ctrlgen-support.o", *libraries, folder=folder)
    return folder / "image.elf"
