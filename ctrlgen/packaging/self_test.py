"""Rendering golden vectors as NAME_selftest.h and NAME_selftest.c."""

import textwrap
import warnings
from typing import Any

import numpy as np

from ctrlgen.errors import SpecWarning
from ctrlgen.packaging.golden import RELATIVE_TOLERANCE, SPOILED, Golden
from ctrlgen.program.interface import Interface
from ctrlgen.program.program import Precision
from ctrlgen.render.environment import TEMPLATES
from ctrlgen.render.kernel_printer import number
from ctrlgen.render.names import comment

LOOSE = 0.1  # a relative tolerance at which a sample checks little


def render_self_test(
    golden: Golden, interface: Interface, precision: Precision, banner: dict[str, Any]
) -> dict[str, str]:
    """The text of each file, by file name. `banner` has the name and what core/banner.jinja needs."""

    def rows(values: np.ndarray) -> list[str]:
        texts = (", ".join(number(float(value), precision) for value in row) for row in values)
        return ["\n     ".join(textwrap.wrap(text, 112)) for text in texts]

    samples, tables, offset = golden.samples, [], 0
    for field in interface.parameters:
        if (table := samples.parameters.get(field.name)) is not None:
            tables.append(
                {
                    "label": comment(field.name),
                    "offset": offset,
                    "is_preview": field.per_stage,
                    "stretch": table.shape[1],
                    "width": table.shape[2],
                    "rows": rows(np.vstack(list(table))),
                }
            )
        offset += field.default.size

    widest = (golden.tolerances / golden.scale).max(axis=1)
    if loose := np.count_nonzero(widest > LOOSE):
        message = (
            f"The self-test checks little at {loose} of its {len(widest)} samples, where rounding errors alone move an "
            "input far. The scenario may start on a switching point or a symmetry: start it a little to one side."
        )
        warnings.warn(message, SpecWarning, stacklevel=4)

    limits = np.finfo(precision)
    context = banner | {
        "horizon": interface.horizon,
        "sizes": (len(interface.measurements), len(interface.inputs)),
        "parameter_values": offset,
        "samples": len(samples.steps),
        "stretch": golden.length,
        "spoiled": SPOILED,
        "starts": ", ".join(map(str, samples.steps[:: golden.length])),
        "active": golden.active,
        "least_tolerance": f"{100 * RELATIVE_TOLERANCE[precision]:.2g}%",
        "most_tolerance": f"{100 * widest.max():.4g}%",
        "bits": limits.bits,
        "exponent_mask": f"0x{(2**limits.nexp - 1) << limits.nmant:x}u",
        "nan": f"0x{(2 ** (limits.nexp + 1) - 1) << limits.nmant - 1:x}u",
        "measurements": rows(samples.measurements),
        "missing": [] if samples.missing is None else [", ".join(map(str, row)) for row in samples.missing.astype(int)],
        "applied": [] if samples.applied is None else rows(samples.applied),
        "plant_inputs": len(interface.applied),
        "preview_steps": textwrap.wrap(", ".join(map(str, golden.preview_steps)), 112),
        "inputs": rows(golden.inputs),
        "tolerances": rows(np.vectorize(lambda value: float(f"{value:.3g}"))(golden.tolerances)),
        "statuses": textwrap.wrap(", ".join(f"0x{mask:02x}" for mask in golden.statuses), 112),
        "tables": tables,
    }
    return {
        f"{banner['name']}_selftest.{suffix}": TEMPLATES.get_template(f"packages/selftest.{suffix}.jinja").render(
            context
        )
        for suffix in "hc"
    }
