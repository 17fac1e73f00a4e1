"""The emulator and the footprint, on small programs whose answers are known."""

import _thread
import shutil
import signal
import threading

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.runtime.binary import compile_binary
from ctrlgen.runtime.binding import Built
from ctrlgen.runtime.compiler import compiler_for
from ctrlgen.targets import TARGETS

for module in ("ziglang", "unicorn", "elftools"):
    pytest.importorskip(module, reason="the firmware extra is not installed")

GCC = "arm-none-eabi-gcc"
TOOLCHAINS = [("cortex-m4f", None), ("cortex-m4f", GCC), ("cortex-m0plus", None), ("rv32imafc", None)]
x, u = ca.SX.sym("x"), ca.SX.sym("u")
CONTROLLER = cg.Feedback(cg.Model(state=x, input=u, next_state=x + u, dt=1.0), law=-x)
STEP = "planted_status planted_step(planted_t *c, const planted_real *x, planted_real *u)"


def planted(code, target="cortex-m4f", cc=None, precision="float32", header=lambda text: text, flags=()):
    """A controller with a real header and an empty init, and `code` for the rest."""
    if cc and not shutil.which(cc):
        pytest.skip(f"{cc} is not installed")
    files = cg.render_c(CONTROLLER, "planted", precision, target)
    files["planted.h"] = header(files["planted.h"])
    files["planted.c"] = f'#include "planted.h"\nvoid planted_init(planted_t *c) {{ (void)c; }}\n{code}\n'
    compiler = compiler_for(TARGETS[target], cc, flags)
    return Built(CONTROLLER, compile_binary(repr(files), lambda: (files, []), "planted", compiler), precision)


def stepping(body, *options, before="", **named):
    return planted(f"{before}\n{STEP} {{ {body}; return planted_OK; }}", *options, **named)


def culprit(body):
    """A function that the step calls if the measurement is positive, and otherwise it doubles that."""
    helper = f"__attribute__((noinline)) void culprit(const planted_real *x, planted_real *u) {{ {body}; }}"
    return f"{helper}\n{STEP} {{ if (*x > 0) culprit(x, u); *u = 2 * *x; return planted_OK; }}"


def assembled(lines, *options):
    text = "\\n".join(line.strip() for line in lines.split(";"))
    return planted(f'__attribute__((naked)) {STEP} {{ __asm__("{text}"); }}', *options)


@pytest.mark.parametrize(
    ("target", "lines", "expected"),
    [
        # 16- and 32-bit instructions, and an IT block, whose skipped instruction counts as it does on the processor.
        (
            "cortex-m4f",
            "movw r3, #1000; 1: vadd.f32 s0, s0, s0; cmp r3, #7; ite eq; moveq r0, #1; addne.w r0, r0, #300; "
            "subs r3, #1; bne 1b; bx lr",
            1 + 7 * 1000 + 1,
        ),
        # Straight code across pages, longer than any of the emulator's blocks.
        ("cortex-m4f", ".rept 3000; it eq; addeq.w r0, r0, #300; movs r1, r0; .endr; bx lr", 3 * 3000 + 1),
        ("cortex-m0plus", "movs r3, #200; 1: subs r3, #1; bne 1b; bx lr", 1 + 2 * 200 + 1),
        ("rv32imafc", "li a3, 1000; 1: fadd.s fa0, fa0, fa0; addi a3, a3, -1; bnez a3, 1b; ret", 1 + 3 * 1000 + 1),
        ("rv32imafc", ".rept 3000; fadd.s fa0, fa0, fa0; addi a3, a3, -1; .endr; ret", 2 * 3000 + 1),
    ],
)
def test_instruction_counts_are_exact(target, lines, expected):
    built = assembled(lines, target)
    for _ in range(2):
        built.step([0.0])
        assert built.instructions == expected
    assert built.profile(lambda: [built.step([0.0]) for _ in range(3)]) == {"planted_step": 3 * expected}


def test_the_stack_is_measured_to_the_word_and_keeps_its_deepest_mark():
    built = assembled("sub sp, #400; str r0, [sp]; add sp, #400; bx lr")
    assert built.stack_used == 0
    built.step([0.0])
    built.reset()
    assert built.stack_used == 400


@pytest.mark.parametrize(("target", "cc"), TOOLCHAINS)
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*u = *(volatile planted_real *)0x40", "faulted with a read of unmapped memory at 0x00000040"),
        ("u[2] = 1", "faulted with a write to unmapped memory"),
        ("*(volatile int *)0x08000000 = 1", "faulted with a write to flash"),
        ("__builtin_trap()", "faulted with a trap"),
        (
            'char big[1 << 21]; big[0] = 1; __asm__ volatile("" : : "r"(big) : "memory")',
            "faulted with an overflow of the 1 MiB stack",
        ),
        ("for (;;) *(volatile planted_real *)u = *x", "was stopped after 100,000 instructions"),
    ],
)
def test_a_failure_names_its_function_and_the_next_call_works(target, cc, body, message):
    built = planted(culprit(body), target, cc)
    built.instruction_limit = 100_000
    with pytest.raises(cg.CtrlgenError, match=f"emulated {target}, planted_step {message}.*, in culprit"):
        built.step([1.0])
    assert built.step([-1.5]) == -3


def test_waiting_for_an_interrupt_is_no_hang():
    with pytest.raises(cg.CtrlgenError, match="halted the processor, in culprit"):
        planted(culprit('__asm__ volatile("wfi")')).step([1.0])


def test_ctrl_c_ends_a_long_call(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    built = planted(culprit("for (;;) *(volatile planted_real *)u = *x"))
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        built.step([1.0])
    assert built.instructions < built.instruction_limit
    assert built.step([-1.5]) == -3


@pytest.mark.parametrize(("target", "cc"), TOOLCHAINS)
def test_the_memory_functions_work_at_every_alignment_and_overlap(target, cc):
    body = """
        unsigned char real[96], other[96];
        volatile unsigned char model[96], held[96];
        *u = 0;
        for (int kind = 0; kind < 3; ++kind) for (int to = 0; to < 9; ++to) for (int from = 0; from < 9; ++from) {
            const int n = (int)*x;
            for (int i = 0; i < 96; ++i) held[i] = model[i] = other[i] = real[i] = (unsigned char)i;
            if (kind == 0) __builtin_memcpy(real + to, other + from, n);
            if (kind == 1) __builtin_memmove(real + to, real + from, n);
            if (kind == 2) __builtin_memset(real + to, 200 + from, n);
            for (int i = 0; i < n; ++i) model[to + i] = kind == 2 ? 200 + from : held[from + i];
            for (int i = 0; i < 96; ++i) *u += real[i] != model[i];
        }"""
    built = stepping(body, target, cc)
    assert [built.step([size])[0] for size in (0, 3, 4, 16, 39, 40)] == [0] * 6


@pytest.mark.parametrize(("target", "cc"), [*TOOLCHAINS, ("host", "gcc"), ("host", "clang")])
def test_a_library_function_is_forbidden_and_named(target, cc):
    built = stepping("*u = tgammaf(*x)", target, cc, before="float tgammaf(float);")
    footprint = built.footprint
    assert footprint.forbidden == ("tgammaf",)
    assert footprint.stack_bound is None and "tgammaf" in footprint.stack_bound_reason
    if built.target.is_emulated:
        with pytest.raises(cg.CtrlgenError, match="must not need tgammaf"):
            built.step([1.0])


@pytest.mark.parametrize(
    ("target", "precision", "body", "forbidden"),
    [
        ("cortex-m4f", "float32", "*u = (float)(*x * 0.1)", ("__aeabi_d2f", "__aeabi_dmul", "__aeabi_f2d")),
        ("cortex-m0plus", "float32", "*u = (float)(*x * 0.1)", ("__aeabi_d2f", "__aeabi_dmul", "__aeabi_f2d")),
        ("rv32imafc", "float32", "*u = (float)(*x * 0.1)", ("__extendsfdf2", "__muldf3", "__truncdfsf2")),
        ("cortex-m4f", "float32", "*u = (float)(int64_t)*x", ("__aeabi_f2lz", "__aeabi_l2f")),
        ("cortex-m0plus", "float32", "*u = *x / (float)(7 / (int)*x)", ()),
        ("cortex-m4f", "float64", "*u = 0.1 / *x", ()),
        ("rv32imafc", "float64", "*u = 0.1 / *x", ()),
    ],
)
def test_compiler_routines_are_allowed_only_in_place_of_missing_hardware(target, precision, body, forbidden):
    footprint = stepping(body, target, precision=precision).footprint
    assert footprint.undefined and footprint.forbidden == forbidden


@pytest.mark.parametrize(("target", "cc"), [*TOOLCHAINS, ("host", "gcc")])
def test_writable_globals_are_listed_and_constants_count_as_flash(target, cc):
    data = "static int calls; float gain = 3; static const float table[5000] = {1, 2};"
    built = stepping("*u = gain * table[(int)*x] + (float)++calls", target, cc, before=data)
    assert [built.step([1.0])[0] for _ in range(2)] == [7, 8]
    assert built.footprint.writable_globals == ("calls", "gain")
    assert 20_000 < built.footprint.flash < 22_000


@pytest.mark.parametrize(("target", "cc"), [*TOOLCHAINS, ("cortex-m0plus", GCC), ("cortex-m4f", "clang")])
def test_the_static_bound_follows_the_deepest_path_into_library_routines(target, cc):
    def helper(name, size, rest):
        frame = f'char frame[{size}]; frame[0] = 1; __asm__ volatile("" : : "r"(frame) : "memory")'
        return f"static __attribute__((noinline)) double {name}(double x) {{ {frame}; return {rest} + frame[0]; }}"

    helpers = [helper("leaf", 5000, "3 / x"), helper("middle", 300, "leaf(x)"), helper("aside", 2000, "x")]
    built = stepping("*u = middle(*x) + aside(*x)", target, cc, "float64", before="\n".join(helpers))
    built.step([0.7])
    assert 5300 < built.stack_used <= built.footprint.stack_bounds["step"] == built.footprint.stack_bound < 5550
    assert built.footprint.stack_bounds["init"] == 0


@pytest.mark.parametrize(("target", "cc"), TOOLCHAINS)
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if (*x < 9) { planted_real next = *x + 1; culprit(&next, u); *u /= next; }", "culprit is recursive"),
        ("volatile char some[(int)*x]; some[0] = 1; *u = some[0]", "no fixed frame size for culprit"),
        ("(*(void (**)(void))u)(); *u = 1", "culprit calls through a pointer"),
    ],
)
def test_an_unknown_bound_has_a_reason(target, cc, body, reason):
    footprint = planted(culprit(body), target, cc).footprint
    assert footprint.stack_bound is None and reason in footprint.stack_bound_reason


def test_a_controller_too_large_for_the_emulator_is_refused():
    with pytest.raises(cg.BuildError, match=r"needs 20,0\d\d,\d\d\d bytes of RAM.*16 MiB"):
        stepping("*u = *x", header=lambda text: text.replace(" scratch[", " ballast[5000000], scratch["))


def test_instances_share_nothing():
    first, second = (stepping("*u = c->scratch[0] += *x") for _ in range(2))
    assert np.ravel([first.step([1.0]), second.step([5.0]), first.step([1.0])]).tolist() == [1, 5, 2]
