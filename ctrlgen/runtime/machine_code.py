"""Decoding the few Thumb and RISC-V instructions that grow the stack or leave a function."""

import bisect
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ctrlgen.runtime.elf import Elf

_SP, _RA = 2, 1  # RISC-V's registers


@dataclass(frozen=True)
class Effect:
    address: int
    growth: int | None = 0  # bytes of stack; None if a register holds the amount
    target: int | None = None  # of a branch; None for a call through a pointer
    is_call: bool = False


def effects_of(image: Elf, start: int) -> Iterator[Effect]:
    """Of each instruction from `start` to the end of its function. A call of a label in that function is a jump."""
    text = image.section(".text")
    around = [function for function in image.functions if function.address <= start < function.end]
    following = (function.address for function in image.functions if function.address > start)
    end = max((function.end for function in around), default=next(following, text.address + text.size))
    # Mapping symbols say where data lies among the instructions.
    marks = sorted((s.address, s.name.startswith("$d")) for s in image.symbols if s.name[:2] in ("$d", "$t", "$x"))
    decode = _thumb if image.machine == "EM_ARM" else _riscv
    code, address = text.data + bytes(8), start
    while address < end:
        mark = bisect.bisect_right(marks, (address, True))
        if mark and marks[mark - 1][1]:
            address = marks[mark][0] if mark < len(marks) else end
            continue
        length, effect = decode(address, *struct.unpack_from("<II", code, address - text.address))
        if effect and effect.target is not None and start < effect.target < end:
            effect = None
        if effect:
            yield effect
        address += length


def _bits(word: int, high: int, low: int) -> int:
    return word >> low & (1 << high - low + 1) - 1


def _signed(word: int, *fields: tuple[int, int] | int) -> int:
    """The two's complement number spelled by bits of `word`, and (high, low) ranges of them, highest first."""
    value = width = 0
    for field in fields:
        high, low = field if isinstance(field, tuple) else (field, field)
        value, width = value << high - low + 1 | _bits(word, high, low), width + high - low + 1
    return value - (value >> width - 1 << width)


def _thumb(address: int, word: int, _following: int) -> tuple[int, Effect | None]:
    first, second = word & 0xFFFF, word >> 16
    return (2, _narrow_thumb(address, first)) if first < 0xE800 else (4, _wide_thumb(address, first, second))


def _narrow_thumb(address: int, code: int) -> Effect | None:
    if code & 0xFE00 == 0xB400:  # push
        return Effect(address, 4 * _bits(code, 8, 0).bit_count())
    if code & 0xFF80 == 0xB080:  # sub sp, #n
        return Effect(address, 4 * _bits(code, 6, 0))
    if code & 0xFF87 == 0x4485:  # add sp, register
        return Effect(address, None)
    if code & 0xFF07 == 0x4700 and code != 0x4770:  # blx or bx, but for the return
        return Effect(address, is_call=True)
    if 0xD000 <= code < 0xDE00 or code >= 0xE000:  # b, with or without a condition
        return Effect(address, target=address + 4 + 2 * _signed(code, (10 if code >= 0xE000 else 7, 0)))
    return None


def _wide_thumb(address: int, first: int, second: int) -> Effect | None:
    word = first << 16 | second
    if first == 0xE92D:  # push
        return Effect(address, 4 * second.bit_count())
    if word & 0xFFFF_0F00 == 0xF84D_0D00:  # str register, [sp, #-n]!
        return Effect(address, second & 0xFF)
    if first == 0xE96D or first & 0xFFBF == 0xED2D:  # strd likewise, or vpush
        return Effect(address, 4 * (second & 0xFF))
    immediate = _bits(word, 26, 26) << 11 | _bits(word, 14, 12) << 8 | second & 0xFF
    if word & 0xFBFF_8F00 == 0xF2AD_0D00:  # subw sp, #n
        return Effect(address, immediate)
    if word & 0xFBEF_8F00 == 0xF1AD_0D00:  # sub.w sp, #n, where n is a byte, perhaps rotated
        return Effect(address, immediate if immediate < 256 else (0x80 | immediate & 0x7F) << 32 - (immediate >> 7))
    if word & 0xF800_9000 == 0xF000_9000:  # bl or b.w
        unfolded = word if _bits(word, 26, 26) else word ^ 0x2800
        offset = 2 * _signed(unfolded, 26, 13, 11, (25, 16), (10, 0))
        return Effect(address, target=address + 4 + offset, is_call=bool(second & 0x4000))
    if word & 0xF800_D000 == 0xF000_8000 and _bits(word, 25, 23) != 7:  # b.w with a condition
        return Effect(address, target=address + 4 + 2 * _signed(word, 26, 11, 13, (21, 16), (10, 0)))
    return None


def _riscv(address: int, word: int, following: int) -> tuple[int, Effect | None]:
    """Conditional branches are left out: compilers keep them within a function."""
    if word & 3 != 3:
        return 2, _compressed_riscv(address, word & 0xFFFF)
    opcode, destination = word & 0x7F, _bits(word, 11, 7)
    if opcode == 0x17 and following & 0x7F == 0x67:  # auipc, then jalr
        offset = (_signed(word, (31, 12)) << 12) + _signed(following, (31, 20))
        return 8, Effect(address, target=address + offset, is_call=_bits(following, 11, 7) != 0)
    if opcode == 0x6F:  # jal
        offset = 2 * _signed(word, 31, (19, 12), 20, (30, 21))
        return 4, Effect(address, target=address + offset, is_call=destination != 0)
    if opcode == 0x67 and destination == _RA:  # jalr
        return 4, Effect(address, is_call=True)
    if word & 0xF_FFFF == 0x1_0113:  # addi sp, sp, n
        return 4, Effect(address, max(0, -_signed(word, (31, 20))))
    return 4, Effect(address, None) if opcode == 0x33 and destination == _SP else None


def _compressed_riscv(address: int, code: int) -> Effect | None:
    if code & 0xEF83 == 0x0101:  # c.addi sp
        return Effect(address, max(0, -_signed(code, 12, (6, 2))))
    if code & 0xEF83 == 0x6101:  # c.addi16sp
        return Effect(address, max(0, -16 * _signed(code, 12, (4, 3), 5, 2, 6)))
    if code & 0x6003 == 0x2001:  # c.jal or c.j
        offset = 2 * _signed(code, 12, 8, (10, 9), 6, 7, 2, 11, (5, 3))
        return Effect(address, target=address + offset, is_call=code < 0x8000)
    if code & 0xF07F == 0x9002 and code != 0x9002:  # c.jalr
        return Effect(address, is_call=True)
    return Effect(address, None) if code & 0xFF83 == 0x9102 else None  # c.add sp
