"""Compile the benchmark's own C and the peers' model functions, cached by content under build/bench."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import casadi as ca

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "build" / "bench"
SOURCES = Path(__file__).resolve().parent / "c"
COMPILER = shlex.split(os.environ.get("CC", "cc"))
FLAGS = ("-O3", "-march=native", "-fno-math-errno")


def digest(*parts: object) -> str:
    """A cache key. It covers the host, since the code is compiled for this processor."""
    return hashlib.sha256(repr((platform.node(), COMPILER, parts)).encode()).hexdigest()[:20]


def function_source(*functions: ca.Function) -> str:
    generator = ca.CodeGenerator("functions")
    for function in functions:
        generator.add(function)
    return generator.dump()


def compile_object(source: str, flags: Sequence[str] = FLAGS, includes: Sequence[Path] = ()) -> Path:
    """Headers are not part of the key: a source must change whenever one that it includes does."""
    target = CACHE / "objects" / f"{digest(source, flags)}.o"
    return _make(target, ["-c", "-fPIC", *flags, *[f"-I{folder}" for folder in includes], "-x", "c", "-"], source)


def link(objects: Sequence[Path], options: Sequence[str] = ()) -> Path:
    target = CACHE / "libraries" / f"{digest(objects, options)}.so"
    return _make(target, ["-shared", *map(str, objects), *options, "-lm"])


def _make(target: Path, arguments: Sequence[str], source: str = "") -> Path:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}.partial")
        result = subprocess.run([*COMPILER, *arguments, "-o", partial], input=source, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"{COMPILER[0]} {shlex.join(arguments)} failed:\n{result.stderr}")
        partial.replace(target)
    return target
