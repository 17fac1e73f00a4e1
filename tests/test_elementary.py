"""The numeric support layer, compiled and compared with NumPy's extended precision and with mpmath.

Run as a script, this file prints the accuracy table of docs/elementary-functions.md.
"""

import itertools
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

from ctrlgen.render.support import literal, support_code

PRECISIONS = ("float32", "float64")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror"]
SANITIZE = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
BUILDS = {
    "plain": "gcc -std=c99 -O2",
    "portable": f"gcc -std=c99 -O1 -DCTRLGEN_PORTABLE {SANITIZE}",
    "portable-fast": "clang -std=c99 -O2 -DCTRLGEN_PORTABLE -ffast-math",
    "sanitized": f"clang -std=c99 -O0 {SANITIZE}",
    "avx2": "clang++ -xc++ -Os -mavx2 -mfma",
    "native": "g++ -xc++ -O2 -march=native",
    "gcc-fast": "gcc -O2 -march=native -ffast-math",
    "clang-fast": "clang -O2 -march=native -ffast-math",
}
CORTEX_M4F = "arm-none-eabi-gcc -mthumb -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard"
SAMPLES = 2000


def through_mpmath(function: Callable[[float], mpmath.mpf]) -> Callable[[np.ndarray], np.ndarray]:
    def evaluate(points: np.ndarray) -> np.ndarray:
        with mpmath.workdps(45):
            return np.array([np.longdouble(str(function(float(x)))) for x in points])

    return evaluate


def erfinv(x: float) -> mpmath.mpf:
    """SciPy's answer, refined by a Newton step."""
    y = mpmath.mpf(float(scipy.special.erfinv(x)))
    return y - (mpmath.erf(y) - x) * mpmath.sqrt(mpmath.pi) / 2 * mpmath.exp(y * y) if abs(x) < 1 else y


def remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    size = abs(y)
    rest = np.fmod(abs(x), 2 * size)
    return np.copysign(1, x) * np.where(2 * rest <= size, rest, rest - np.where(2 * rest < 3 * size, size, 2 * size))


@dataclass(frozen=True)
class Case:
    reference: Callable[..., np.ndarray]
    ulps: float = 0
    arity: int = 1


CASES = {
    "sin": Case(np.sin, 2.5),
    "cos": Case(np.cos, 2.5),
    "tan": Case(np.tan, 4.5),
    "asin": Case(np.arcsin, 3.5),
    "acos": Case(np.arccos, 3.5),
    "atan": Case(np.arctan, 2.5),
    "atan2": Case(np.arctan2, 2.5, 2),
    "sinh": Case(np.sinh, 4),
    "cosh": Case(np.cosh, 3.5),
    "tanh": Case(np.tanh, 3.5),
    "asinh": Case(np.arcsinh, 3),
    "acosh": Case(np.arccosh, 3.5),
    "atanh": Case(np.arctanh, 3),
    "exp": Case(np.exp, 1.5),
    "expm1": Case(np.expm1, 2.5),
    "log": Case(np.log, 2),
    "log1p": Case(np.log1p, 2),
    "pow": Case(np.power, 4, 2),
    "sqrt": Case(np.sqrt, 1),
    "hypot": Case(np.hypot, 1.5, 2),
    "erf": Case(through_mpmath(lambda x: mpmath.erf(np.clip(x, -9, 9)) if x == x else mpmath.nan), 2.5),
    "erfinv": Case(through_mpmath(erfinv), 4),
    "fmod": Case(np.fmod, arity=2),
    "remainder": Case(remainder, arity=2),
    "abs": Case(np.abs),
    "sign": Case(np.sign),
    "floor": Case(np.floor),
    "ceil": Case(np.ceil),
    "copysign": Case(np.copysign, arity=2),
    "min": Case(lambda a, b: np.where(a < b, a, b), arity=2),
    "max": Case(lambda a, b: np.where(a > b, a, b), arity=2),
    "lt": Case(np.less, arity=2),
    "le": Case(np.less_equal, arity=2),
    "eq": Case(np.equal, arity=2),
    "ne": Case(np.not_equal, arity=2),
    "not": Case(np.logical_not),
    "and": Case(np.logical_and, arity=2),
    "or": Case(np.logical_or, arity=2),
    "when": Case(lambda condition, value: np.where(condition != 0, value, 0), arity=2),
}
CIRCULAR = ("sin", "cos", "tan")
ANGLE_RANGE = {"float32": 1e5, "float64": 1e8}

# Each operation reads LANES values at a and at b, and writes LANES values at out.
EACH = "for (int k = 0; k < LANES; k++) out[k] = {};"
STORE = "lanes_store(out, {});"
OPERATIONS = {
    **{f"real_{n}": EACH.format(f"real_{n}({', '.join(['a[k]', 'b[k]'][: c.arity])})") for n, c in CASES.items()},
    **{f"lanes_{n}": STORE.format(f"lanes_{n}({', '.join('xy'[: c.arity])})") for n, c in CASES.items()},
    "count": STORE.format("lanes_all(LANES)"),
    "index": STORE.format("-lanes_index() * b[0]"),
    "sum": STORE.format("lanes_all(lanes_sum(x))"),
    "largest": STORE.format("lanes_all(lanes_largest(x))"),
    "any": STORE.format("lanes_all((real)lanes_any(lanes_same(x, y)))"),
    "select": STORE.format("lanes_select(lanes_invert(lanes_below(x, y) | lanes_same(x, y)), x, y)"),
    "transpose": """lanes tile[LANES];
        for (int k = 0; k < LANES; k++) tile[k] = lanes_index() + (real)(k * LANES);
        lanes_transpose(tile);
        lanes_store(out, tile[(int)a[0] / LANES % LANES]);""",
    "is_finite": EACH.format("(real)real_is_finite(a[k])"),
    "within": EACH.format("(real)real_within(a[k], -b[k], b[k])"),
}
LIBRARY = "".join(
    f"""void run_{name}(const real *a, const real *b, real *out) {{
        lanes x = lanes_load(a), y = lanes_load(b);
        (void)x, (void)y;
        {statement}
    }}\n"""
    for name, statement in OPERATIONS.items()
)
# Answers a stream of records: an operation's number, 8 values of a and 8 of b. The arrays are not vector-aligned.
MAIN = f"""
#include <stdio.h>
static void (*const operations[])(const real *, const real *, real *) = {{{", ".join(f"run_{n}" for n in OPERATIONS)}}};
int main(void) {{
    real record[25];
    while (fread(record, sizeof(real), 17, stdin) == 17) {{
        for (int k = 1; k <= 8; k += LANES) operations[(int)record[0]](record + k, record + 8 + k, record + 16 + k);
        fwrite(record + 17, sizeof(real), 8, stdout);
    }}
    return 0;
}}
"""


def source(body: str, precision: str, max_lanes: int = 8) -> str:
    real = "float" if precision == "float32" else "double"
    head = f"#include <stddef.h>\n#include <stdint.h>\ntypedef {real} real;\n"
    return head + support_code(body, precision, max_lanes) + body


def compile_c(command: str, text: str, output: Path) -> None:
    compiler, *flags = command.split()
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    if subprocess.run([compiler, "-xc", *flags, "-E", "-"], input=b"", capture_output=True).returncode:
        pytest.skip(f"this compiler does not accept: {command}")
    arguments = [compiler, "-xc", *flags, *WARNINGS, "-", "-o", str(output)]
    result = subprocess.run(arguments, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@dataclass(frozen=True)
class Executable:
    path: Path
    precision: str
    fast_math: bool

    def __call__(self, operation: str, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        blocks = -(-len(a) // 8)
        number = np.full((blocks, 1), list(OPERATIONS).index(operation))
        records = np.hstack([number, np.resize(a, (blocks, 8)), np.resize(a if b is None else b, (blocks, 8))])
        result = subprocess.run(self.path, input=records.astype(self.precision).tobytes(), capture_output=True)
        assert result.returncode == 0, f"{operation} trapped"
        return np.frombuffer(result.stdout, self.precision)[: len(a)]


def build(name: str, precision: str, folder: Path) -> Executable:
    command, cpu = BUILDS[name], Path("/proc/cpuinfo")
    if "-mavx2" in command and not (cpu.exists() and {"avx2", "fma"} <= set(cpu.read_text().split())):
        pytest.skip("this processor lacks AVX2")
    compile_c(command, source(LIBRARY + MAIN, precision), folder / name)
    return Executable(folder / name, precision, "-ffast-math" in command)


@pytest.fixture(scope="module", params=list(itertools.product(BUILDS, PRECISIONS)), ids="-".join)
def run(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Executable:
    return build(*request.param, tmp_path_factory.mktemp("elementary"))


def special_values(precision: str) -> np.ndarray:
    info = np.finfo(precision)
    values = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3]
    values += [1 / info.eps - 0.5, 1 / info.eps + 1, 1e30, info.max, np.inf, np.nan]
    return np.array([*values, *(-float(value) for value in values)], precision)


@cache
@np.errstate(all="ignore")
def samples(name: str, precision: str, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Arguments a and b, and the exact result: all special pairs, and `count` draws from each of several laws."""
    if np.finfo(np.longdouble).eps >= np.finfo(precision).eps:
        pytest.skip("NumPy has no wider type on this platform")
    random, info, case = np.random.default_rng(0), np.finfo(precision), CASES[name]
    overflow = np.log(float(info.max))

    def spread(lowest: float, highest: float) -> np.ndarray:
        return random.choice([-1, 1], count) * 2 ** random.uniform(lowest, highest, count)

    def draw() -> np.ndarray:
        laws = [random.uniform(-size, size, count) for size in (1, 2, 8, 1.2 * overflow)]
        laws += [spread(-20, 27), spread(info.minexp - info.nmant, info.maxexp), 1 + spread(-info.nmant, 0)]
        laws += [overflow + random.uniform(-1, 1, count), random.integers(-12, 13, count)]
        return np.concatenate(laws).astype(precision)

    a, b = draw(), draw()
    if case.arity == 2:
        a, b = np.r_[a, a], np.r_[b, random.permutation(b)]
    if name == "pow":  # results over the whole range, which magnify any error of the logarithm
        base = abs(draw())
        a, b = np.r_[a, base], np.r_[b, random.uniform(-overflow, overflow, len(base)) / np.log(base)]
    special = special_values(precision)
    a = np.r_[np.repeat(special, len(special) if case.arity == 2 else 1), a].astype(precision)
    b = np.r_[np.tile(special, len(special) if case.arity == 2 else 1), b].astype(precision)
    if name in CIRCULAR:
        inside = ~np.isfinite(a) | (abs(a) <= ANGLE_RANGE[precision])
        a, b = a[inside], b[inside]
    return a, b, case.reference(*(x.astype(np.longdouble) for x in (a, b)[: case.arity])).astype(np.longdouble)


@np.errstate(all="ignore")
def worst_error(run: Executable, kind: str, name: str, count: int) -> tuple[float, str]:
    """The largest error in units in the last place, and where it is. A wrong NaN or Inf counts as infinite."""
    a, b, exact = samples(name, run.precision, count)
    info = np.finfo(run.precision)
    if run.fast_math:  # which gives up NaN, Inf, subnormal numbers and the sign of zero
        margin = info.tiny / info.eps
        usual = [(abs(x) > margin) & (abs(x) < info.max / 2) for x in (a, b, exact)]
        keep = (usual[0] | ((a == 0) & ~np.signbit(a))) & usual[1] & (usual[2] | (exact == 0))
        a, b, exact = a[keep], b[keep], exact[keep]
    found, rounded = run(f"{kind}_{name}", a, b), exact.astype(run.precision)
    unit = np.spacing(np.minimum(abs(rounded), info.max * 0.75)).astype(np.longdouble)
    if name in CIRCULAR:  # near a zero or pole, the reduction's absolute error counts too
        unit += abs(a) * (2e-15 if run.precision == "float32" else 1e-32) * (1 + exact**2 if name == "tan" else 1)
    errors = np.where(np.isfinite(rounded), np.nan_to_num(abs(found - exact) / unit, nan=np.inf), np.inf)
    errors[~np.isfinite(rounded) & ((found == rounded) | (np.isnan(found) & np.isnan(rounded)))] = 0
    if name == "hypot":  # C gives Inf for an infinity beside a NaN
        errors[np.isnan(found) & (np.isnan(a) | np.isnan(b))] = 0
    k = errors.argmax()
    return float(errors[k]), f"{kind}_{name}({a[k]!r}, {b[k]!r}) = {found[k]!r}, not {rounded[k]!r}"


def test_accuracy_and_special_values(run: Executable) -> None:
    failures = []
    for name, kind in itertools.product(CASES, ("real", "lanes")):
        error, where = worst_error(run, kind, name, SAMPLES // 4 if name.startswith("erf") else SAMPLES)
        if error > CASES[name].ulps:
            failures.append(f"{where}: {error:.2f} ulp")
    assert not failures, "\n".join(failures)


def test_huge_angles_degrade_gently(run: Executable) -> None:
    info = np.finfo(run.precision)
    angles = np.r_[np.geomspace(1e4, 8 / info.eps, 20000), np.geomspace(1e4, info.max / 2, 2000)].astype(run.precision)
    angles[::2] *= -1
    resolved = abs(angles) < 0.25 / info.eps
    for kind, name in itertools.product(("real", "lanes"), ("sin", "cos")):
        found = run(f"{kind}_{name}", angles)
        assert np.all(abs(found) <= 1)
        assert np.all((abs(found - CASES[name].reference(angles)) <= 2 * np.spacing(abs(angles)))[resolved])


def test_vector_primitives(run: Executable) -> None:
    count = int(run("count", np.zeros(1))[0])
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 800)).astype(float)
    rows = a.reshape(-1, count)
    assert np.array_equal(run("index", np.full(count, -1.0)), np.arange(count))
    assert np.array_equal(run("sum", a)[::count], rows.sum(axis=1))
    assert np.array_equal(run("largest", a)[::count], rows.max(axis=1))
    assert np.array_equal(run("any", a, b)[::count], (a == b).reshape(-1, count).any(axis=1))
    assert np.array_equal(run("select", a, b), np.maximum(a, b))
    tile = np.arange(count * count)
    assert np.array_equal(run("transpose", tile), tile.reshape(count, count).T.ravel())


def test_bad_values_are_recognised_under_any_flags(run: Executable) -> None:
    values = special_values(run.precision)
    assert np.array_equal(run("is_finite", values), np.isfinite(values))
    for bound in (2, np.inf):
        expected = np.isfinite(values) & (abs(values) <= bound)
        assert np.array_equal(run("within", values, np.full(len(values), bound)), expected)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("compiler", ["gcc -std=c99", "g++ -xc++", "clang -std=c99", "clang++ -xc++"])
def test_no_warnings_at_any_lane_count(compiler: str, precision: str, tmp_path: Path) -> None:
    wider = ["-mavx2 -mfma", "-mavx512f"] if platform.machine() == "x86_64" else []
    for target in ("", "-DCTRLGEN_PORTABLE", *wider):
        compile_c(f"{compiler} {target} -fsyntax-only", source(LIBRARY, precision), tmp_path / "unused")


@pytest.mark.parametrize(
    ("command", "precision", "soft_float"),
    [
        ("gcc -O0", "float64", None),
        ("clang -O0 -ffast-math", "float32", None),
        (f"{CORTEX_M4F} -O0", "float32", None),
        (f"{CORTEX_M4F} -O2", "float32", None),
        (f"{CORTEX_M4F} -Os -ffast-math", "float32", None),
        ("arm-none-eabi-gcc -mthumb -mcpu=cortex-m0plus -Os", "float32", r"__aeabi_(f(add|r?sub|mul|div|cmp..)|i2f)"),
        ("arm-none-eabi-gcc -mthumb -mcpu=cortex-m7 -mfpu=fpv5-d16 -mfloat-abi=hard -Os", "float64", None),
        ("clang --target=thumbv7em-none-eabihf -mcpu=cortex-m7 -Os", "float64", None),
        ("clang --target=aarch64-none-elf -Os", "float32", None),
        ("clang --target=aarch64-none-elf -Os", "float64", None),
        ("clang --target=riscv32-none-elf -march=rv32imafc -mabi=ilp32f -Os", "float32", None),
        ("clang --target=riscv64-none-elf -march=rv64gc -Os", "float64", None),
    ],
)
def test_links_without_libm(command: str, precision: str, soft_float: str | None, tmp_path: Path) -> None:
    compile_c(f"{command} -ffreestanding -fno-stack-protector -c", source(LIBRARY, precision), tmp_path / "library.o")
    if shutil.which("readelf") is None:
        pytest.skip("readelf is not installed")
    table = subprocess.run(["readelf", "-sW", tmp_path / "library.o"], capture_output=True, text=True, check=True)
    undefined = set(re.findall(r" UND (\w+)", table.stdout)) - {"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}
    assert not [symbol for symbol in undefined if not (soft_float and re.fullmatch(soft_float, symbol))]


def test_only_used_functions_are_emitted(tmp_path: Path) -> None:
    body = "real f(real real_estate) { return real_tan(real_estate); }\n"
    code = source(body, "float32")
    assert "real_sincos(" in code
    assert not re.search(r"real_(exp|sin|sqrt)\(|vector_size|double", code)
    compile_c("gcc -std=c99 -c", code, tmp_path / "scalar.o")


def test_one_lane_needs_no_vector_code(tmp_path: Path) -> None:
    code = source(LIBRARY, "float64", max_lanes=1)
    assert not re.search(r"vector_size|SHUFFLE", code)
    compile_c("gcc -std=c99 -fsyntax-only", code, tmp_path / "unused")


def test_portable_build_has_no_extensions(tmp_path: Path) -> None:
    compile_c("gcc -std=c99 -DCTRLGEN_PORTABLE -E", source(LIBRARY, "float32"), tmp_path / "expanded.c")
    own_text = (tmp_path / "expanded.c").read_text().partition("real_bits;")[2]
    assert "real_sqrt" in own_text
    assert set(re.findall(r"\b__\w+", own_text)) == {"__attribute__"}


def test_literals() -> None:
    assert [literal(x, "float32") for x in (0.1, 1, -0.0, 1e-50, 1e20)] == ["0.1f", "1.0f", "-0.0f", "0.0f", "1e+20f"]
    assert [literal(x, "float64") for x in (0.1, 3, 1 / 3)] == ["0.1", "3.0", "0.3333333333333333"]
    for value, precision in ((np.nan, "float64"), (np.inf, "float64"), (1e39, "float32"), (1.0, "float16")):
        with pytest.raises(ValueError, match=precision):
            literal(value, precision)


def print_accuracy_table() -> None:
    inexact = [name for name, case in CASES.items() if case.ulps]
    worst = dict.fromkeys(itertools.product(inexact, PRECISIONS), 0.0)
    with tempfile.TemporaryDirectory() as folder:
        for precision, build_name in itertools.product(PRECISIONS, BUILDS):
            executable = build(build_name, precision, Path(folder))
            for name, kind in itertools.product(inexact, ("real", "lanes")):
                error, _ = worst_error(executable, kind, name, 10 * SAMPLES)
                worst[name, precision] = max(worst[name, precision], error)
    print("| Function | float32 | float64 |\n|---|---|---|")
    for name in inexact:
        print(f"| `{name}` |", *(f"{np.ceil(10 * worst[name, p]) / 10} |" for p in PRECISIONS))


if __name__ == "__main__":
    print_accuracy_table()
