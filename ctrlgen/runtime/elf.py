"""What ctrlgen reads from ELF files, through pyelftools."""

import bisect
import io
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from ctrlgen.errors import BuildError


@dataclass(frozen=True)
class Symbol:
    name: str
    kind: str  # such as "FUNC", "OBJECT" or "SECTION"
    section: int | str  # an index, or "SHN_UNDEF" and the like
    address: int  # within its section, in an object file
    size: int
    is_global: bool

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    size: int
    data: bytes  # empty if it starts as zeros
    is_loaded: bool
    is_writable: bool
    link: int  # the section that it describes


class Elf:
    def __init__(self, path: Path) -> None:
        try:
            self._file = file = ELFFile(io.BytesIO(path.read_bytes()))
        except ELFError as error:
            raise BuildError("The compiler's output is not ELF. Drop -flto, or build for another target.") from error
        self.machine: str = file["e_machine"]
        self.pointer_size: int = file.elfclass // 8
        self.sections = [
            Section(
                section.name,
                section["sh_addr"],
                section["sh_size"],
                section.data() if section["sh_type"] == "SHT_PROGBITS" else b"",
                bool(section["sh_flags"] & SH_FLAGS.SHF_ALLOC),
                bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE),
                section["sh_link"],
            )
            for section in file.iter_sections()
        ]
        self.symbols = self._read_symbols()
        functions = [symbol for symbol in self.symbols if symbol.kind == "FUNC" and symbol.section != "SHN_UNDEF"]
        # Of several names for one address, the last is the one to show: global, and short.
        self.functions = sorted(functions, key=lambda f: (f.address, f.is_global, -len(f.name), f.name))
        if not functions:
            raise BuildError("The compiler's output holds no machine code. Drop -flto.")

    @property
    def undefined(self) -> tuple[str, ...]:
        return tuple(sorted({symbol.name for symbol in self.symbols if symbol.section == "SHN_UNDEF" and symbol.name}))

    @property
    def exports(self) -> list[str]:
        return [function.name for function in self.functions if function.is_global]

    def section(self, name: str) -> Section:
        return next(section for section in self.sections if section.name == name)

    def function_at(self, address: int) -> Symbol | None:
        """In a linked image: the last function to start at or before `address`."""
        index = bisect.bisect_right(self.functions, address, key=lambda function: function.address)
        return self.functions[index - 1] if index else None

    def references(self) -> dict[int, set[Symbol]]:
        """In an object file: the symbols that each section refers to, by the section's index."""
        return {
            section["sh_info"]: {self.symbols[relocation["r_info_sym"]] for relocation in section.iter_relocations()}
            for section in self._file.iter_sections()
            if isinstance(section, RelocationSection)
        }

    def _read_symbols(self) -> list[Symbol]:
        table, symbols = self._file.get_section_by_name(".symtab"), []
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            kind, address = str(symbol["st_info"]["type"]).removeprefix("STT_"), symbol["st_value"]
            if kind == "FUNC" and self.machine == "EM_ARM":
                address &= ~1  # the Thumb bit
            is_global = symbol["st_info"]["bind"] != "STB_LOCAL"
            symbols.append(Symbol(symbol.name, kind, symbol["st_shndx"], address, symbol["st_size"], is_global))
        return symbols
