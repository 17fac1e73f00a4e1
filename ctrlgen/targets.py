"""The processors that ctrlgen builds for, as data. Importing this needs neither CasADi nor NumPy."""

from dataclasses import dataclass

from ctrlgen.errors import SpecError

HOST_LANES = 8


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    lanes: int = 1  # the most stages that one vector may hold
    default_precision: str = "float32"
    hardware_precisions: tuple[str, ...] = ("float32",)  # any other needs the compiler's soft-float routines
    architecture: str | None = None  # "arm" (Thumb) or "riscv"; None runs on the host
    gcc_flags: tuple[str, ...] = ()  # select the processor; Clang takes them too
    clang_triple: str | None = None
    zig_triple: str | None = None
    zig_cpu: str | None = None
    emulator_cpu: str | None = None  # the name of unicorn's constant

    @property
    def is_emulated(self) -> bool:
        return self.emulator_cpu is not None

    @property
    def zig_flags(self) -> tuple[str, ...]:
        return ("-target", self.zig_triple, f"-mcpu={self.zig_cpu}") if self.zig_triple else self.gcc_flags


_BOTH = ("float32", "float64")
_TARGETS = (
    Target("host", "this computer, with its vector instructions", HOST_LANES, "float64", _BOTH),
    Target(
        "cortex-m0plus",
        "Arm Cortex-M0+, with no FPU",
        hardware_precisions=(),
        architecture="arm",
        gcc_flags=("-mcpu=cortex-m0plus", "-mthumb", "-mfloat-abi=soft"),
        clang_triple="thumbv6m-none-eabi",
        zig_triple="thumb-freestanding-eabi",
        zig_cpu="cortex_m0plus",
        emulator_cpu="UC_CPU_ARM_CORTEX_M0",
    ),
    Target(
        "cortex-m4f",
        "Arm Cortex-M4 with a single-precision FPU",
        architecture="arm",
        gcc_flags=("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"),
        clang_triple="thumbv7em-none-eabihf",
        zig_triple="thumb-freestanding-eabihf",
        zig_cpu="cortex_m4+vfp4d16sp-slowfpvfmx",  # LLVM avoids fused multiply-add while slowfpvfmx is on
        emulator_cpu="UC_CPU_ARM_CORTEX_M4",
    ),
    Target(
        "cortex-m7",
        "Arm Cortex-M7 with a double-precision FPU",
        hardware_precisions=_BOTH,
        architecture="arm",
        gcc_flags=("-mcpu=cortex-m7", "-mthumb", "-mfpu=fpv5-d16", "-mfloat-abi=hard"),
        clang_triple="thumbv7em-none-eabihf",
        zig_triple="thumb-freestanding-eabihf",
        zig_cpu="cortex_m7+fp_armv8d16",
        emulator_cpu="UC_CPU_ARM_CORTEX_M7",
    ),
    Target(
        "cortex-m33",
        "Arm Cortex-M33 with a single-precision FPU",
        architecture="arm",
        gcc_flags=("-mcpu=cortex-m33", "-mthumb", "-mfpu=fpv5-sp-d16", "-mfloat-abi=hard"),
        clang_triple="thumbv8m.main-none-eabihf",
        zig_triple="thumb-freestanding-eabihf",
        zig_cpu="cortex_m33+fp_armv8d16sp-slowfpvfmx",
        emulator_cpu="UC_CPU_ARM_CORTEX_M33",
    ),
    Target(
        "rv32imafc",
        "32-bit RISC-V with a single-precision FPU",
        architecture="riscv",
        gcc_flags=("-march=rv32imafc", "-mabi=ilp32f"),
        clang_triple="riscv32-unknown-elf",
        zig_triple="riscv32-freestanding-none",
        zig_cpu="generic_rv32+m+a+f+c+zicsr",
        emulator_cpu="UC_CPU_RISCV32_ANY",
    ),
    Target(
        "generic",
        "portable C for any other compiler, run on this computer",
        hardware_precisions=_BOTH,
        gcc_flags=("-DCTRLGEN_PORTABLE",),
    ),
)
TARGETS: dict[str, Target] = {target.name: target for target in _TARGETS}


def target_named(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise SpecError(f"Unknown target {name!r}. Choose one of: {', '.join(TARGETS)}.")
    return TARGETS[name]
