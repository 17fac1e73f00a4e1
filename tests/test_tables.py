"""Lookup tables against SciPy, through the generated C."""

import re
import shutil
import subprocess

import casadi as ca
import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator, RegularGridInterpolator

import ctrlgen as cg
from ctrlgen.symbolic import describe

both_precisions = pytest.mark.parametrize("precision", ["float64", "float32"])
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}

x = ca.SX.sym("x", 2)
a, b = ca.vertsplit(x)
EVEN, UNEVEN = np.linspace(-1, 2, 7), np.array([-1.5, -1, -0.75, 0, 0.25, 1, 2.5, 3])
RANDOM = np.random.default_rng(0)
MAP = RANDOM.uniform(-1, 1, (7, 8))
POINTS = np.r_[RANDOM.uniform(-2.5, 4, (40, 2)), np.c_[EVEN, UNEVEN[1:]]].astype(np.float32).astype(float)


def held(points, *grids):
    return np.clip(points, [grid[0] for grid in grids], [grid[-1] for grid in grids])


def cases():
    """Formulas, and SciPy's values for them at POINTS."""
    for column, grid, values in ((0, EVEN, MAP[:, 0]), (1, UNEVEN, MAP[0])):
        at, cubic = POINTS[:, column], PchipInterpolator(grid, values)
        inside = held(at, grid)
        yield cg.Table(grid, values)(x[column]), cubic(inside)
        yield cg.Table(grid, values, outside="extend")(x[column]), cubic(inside) + cubic(inside, 1) * (at - inside)
        yield cg.Table(grid, values, "linear")(x[column]), np.interp(at, grid, values)
        yield ca.jacobian(cg.Table(grid, values)(x[column]), x[column]), cubic(inside, 1) * (at == inside)
    bilinear = RegularGridInterpolator((EVEN, UNEVEN), MAP, bounds_error=False, fill_value=None)
    yield cg.Table((EVEN, UNEVEN), MAP, "linear")(a, b), bilinear(held(POINTS, EVEN, UNEVEN))
    yield cg.Table((EVEN, UNEVEN), MAP, "linear", "extend")(a, b), bilinear(POINTS)
    # A smooth table reproduces a bilinear function, and a sum of two curves that rise as evenly as these.
    yield cg.Table((EVEN, UNEVEN), np.outer(EVEN, UNEVEN), outside="extend")(a, b), POINTS.prod(axis=1)
    down, across, inside = np.exp(EVEN / 2), np.arctan(UNEVEN / 3), held(POINTS, EVEN, UNEVEN)
    expected = PchipInterpolator(EVEN, down)(inside[:, 0]) + PchipInterpolator(UNEVEN, across)(inside[:, 1])
    yield cg.Table((EVEN, UNEVEN), np.add.outer(down, across))(a, b), expected


FORMULAS, EXPECTED = ca.vertcat(*(case[0] for case in cases())), np.array([case[1] for case in cases()]).T


def law(formulas):
    return cg.Feedback(cg.Model(x, ca.SX.sym("u", formulas.numel()), next_state=x), law=formulas)


def approximately(expected, precision):
    return pytest.approx(expected, rel=TOLERANCE[precision], abs=TOLERANCE[precision])


def test_casadi_matches_scipy():
    found = ca.Function("tables", [x], [FORMULAS])(POINTS.T).full().T
    assert found == approximately(EXPECTED, "float64")
    assert cg.Table([0, 1], [2, 4])([-1, 0.25, 3]).full().ravel() == pytest.approx([2, 2.5, 4])


@both_precisions
@pytest.mark.parametrize("target", ["host", "cortex-m4f"])
def test_scalar_code_matches_scipy(target, precision):
    if target != "host":
        pytest.importorskip("unicorn", reason="needs the firmware extra")
    built = cg.build(law(FORMULAS), precision, target)
    assert np.array([built.step(point) for point in POINTS]) == approximately(EXPECTED, precision)


@both_precisions
def test_lanes_match_scipy(precision):
    point, state = cg.Parameter("point", [0.0, 0.0], per_stage=True), ca.SX.sym("state", FORMULAS.numel())
    model = cg.Model(state, x, next_state=FORMULAS)
    built = cg.build(cg.MPC(model, len(POINTS), ca.sumsqr(x - point), initial_guess=POINTS), precision)
    built.params.point = np.vstack([POINTS, POINTS[:1]])
    assert built.solve(np.zeros(state.numel())).states[1:] == approximately(EXPECTED, precision)


def test_a_call_may_straddle_the_parts_of_a_long_kernel():
    table, value = cg.Table((EVEN, UNEVEN), MAP), a
    for _ in range(60):
        value = 0.1 * table(value, b) + a
    assert "_part2(" in cg.render_c(law(value))["controller.c"]
    built, expected = cg.build(law(value)), ca.Function("chain", [x], [value])(POINTS.T).full().T
    assert np.array([built.step(point) for point in POINTS]) == approximately(expected, "float64")


@pytest.mark.parametrize("values", [MAP, MAP > 0, np.cumsum(np.cumsum(MAP**8, 0), 1)], ids=["rough", "steps", "rising"])
def test_a_smooth_map_has_no_overshoot_and_no_kink(values):
    value = cg.Table((EVEN, UNEVEN), values)(a, b)
    function = ca.Function("map", [x], [ca.vertcat(value, ca.gradient(value, x))])
    rows, columns = RANDOM.integers(6, size=4000), RANDOM.integers(7, size=4000)
    first = np.array([EVEN[rows], UNEVEN[columns]])
    points = first + RANDOM.uniform(size=(2, 4000)) * [np.diff(EVEN)[rows], np.diff(UNEVEN)[columns]]
    corners = np.array([values[rows + i, columns + j] for i in (0, 1) for j in (0, 1)], dtype=float)
    found = function(points).full()[0]
    assert np.all(found >= corners.min(axis=0) - 1e-12) and np.all(found <= corners.max(axis=0) + 1e-12)
    assert function(first).full()[0] == pytest.approx(corners[0], abs=1e-14)
    for axis, cells in enumerate((rows, columns)):
        across = np.eye(2)[:, [axis]]
        edge = np.where(across, first, points)[:, cells > 0]
        assert np.abs((function(edge - 1e-10 * across) - function(edge + 1e-10 * across)).full()).max() < 1e-6


def test_both_modes_of_differentiation_match_finite_differences():
    table = cg.Table((EVEN, UNEVEN), MAP)
    value = ca.vertcat(table(a * b, b + a / 3) * a, cg.Table(EVEN, MAP[:, 0])(table(a, b)))
    slopes = [ca.jtimes(value, x, ca.DM.eye(2)), ca.jtimes(value, x, ca.DM.eye(2), True).T]
    formulas = ca.vertcat(value, *map(ca.vec, slopes), ca.vec(ca.jacobian(ca.vec(slopes[0]), x)))
    built, point = cg.build(law(formulas)), np.array([0.7, 0.4])
    found = built.step(point)
    differences = np.array([built.step(point + step) - built.step(point - step) for step in 1e-6 * np.eye(2)]) / 2e-6
    assert found[2:6] == pytest.approx(found[6:10], abs=1e-12)
    assert found[2:6] == pytest.approx(differences[:, :2].ravel(), abs=1e-7)
    assert found[10:] == pytest.approx(differences[:, 2:6].ravel(), abs=1e-6)


def test_a_linear_table_does_not_pass_for_a_linear_formula():
    value = cg.Table(EVEN, MAP[:, 0], "linear")(a)
    assert not ca.is_linear(value, a) and ca.depends_on(ca.gradient(value, a), a)


@both_precisions
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_no_argument_reads_out_of_bounds(cc, precision, tmp_path):
    if not shutil.which(cc):
        pytest.skip(f"{cc} is not installed")
    files = cg.render_c(law(cg.Table((EVEN, UNEVEN), MAP)(a, b)), precision=precision)
    routine = re.search(r"void (table_\w+)\(", files["controller.c"])[1]
    files["main.c"] = f"""#include "controller.c"
        #include <stdlib.h>
        int main(int count, char **words) {{
            real found[26];
            for (int i = 1; i < count; ++i) for (int j = 1; j < count; ++j) {{
                const real given[] = {{(real)atof(words[i]), (real)atof(words[j])}};
                {routine}(given, found);
                for (int k = 0; k < 26; ++k) if (!real_is_finite(found[k])) return 1;
            }}
            return 0;
        }}"""
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    traps = ["-fsanitize=bounds,signed-integer-overflow,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]
    for flags in (["-O2"], ["-O2", "-ffast-math"], ["-Os", "-ffast-math"]):
        checks = [*traps, *(["-fsanitize=address"] if cc == "gcc" else [])]
        subprocess.run([cc, *flags, *checks, "main.c", "-o", "main"], cwd=tmp_path, check=True)
        arguments = ["nan", "-nan", "inf", "-inf", "3e38", "-3e38", "1e300", "1e10", "-1", "2", "3", "1.9999999"]
        subprocess.run([tmp_path / "main", *arguments], check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})


@both_precisions
@pytest.mark.parametrize("target", ["host", "cortex-m4f"])
def test_huge_arguments_hold_and_nan_is_reported(target, precision):
    if target != "host":
        pytest.importorskip("unicorn", reason="needs the firmware extra")
    value = cg.Table((EVEN, UNEVEN), MAP)(1e20 * a, ca.sqrt(b))
    built = cg.build(law(value), precision, target, flags=["-ffast-math"])
    assert built.step([1e10, 1e14]) == approximately([MAP[-1, -1]], precision)
    assert built.step([-1e10, 0]) == approximately([MAP[0, 3]], precision)
    built.step([0, -1])
    assert built.status.name == "NUMERICAL_FAILURE"


def engine(**options):
    """Tables in the model, the cost, a constraint and the scenario."""
    speed, torque, throttle = ca.SX.sym("speed"), ca.SX.sym("torque"), ca.SX.sym("throttle")
    speeds, throttles, target = np.array([0, 1, 2, 3.5, 5, 7]), np.linspace(0, 1, 5), cg.Parameter("target", 2.0)
    drive = cg.Table((speeds, throttles), np.outer([3, 4, 5, 5.5, 5, 3], throttles**0.7))
    fuel, limit = cg.Table(throttles, throttles**2), cg.Table([0, 7], [0.6, 1], "linear")
    ode = [torque - 0.5 * speed, 4 * (drive(speed, throttle) - torque)]
    model = cg.Model([speed, torque], throttle, ode=ode, dt=0.1, **options)
    constraints = [throttle >= 0, throttle <= 1, throttle <= limit(speed)]
    controller = cg.MPC(model, 12, (speed - target) ** 2 + 0.1 * fuel(throttle), constraints=constraints)
    requirements = [throttle <= limit(speed) + 1e-4, cg.finally_(ca.fabs(speed - 4) <= 0.02)]
    profile = cg.Table([0, 1, 2], [3, 3, 4])(cg.time)
    return controller, cg.Scenario([0.5, 0], 50, parameters={"target": profile}, requirements=requirements)


@pytest.mark.parametrize(("target", "integrator"), [("host", "rk4"), ("cortex-m4f", "implicit")])
def test_an_mpc_with_tables_passes_validation(target, integrator):
    if target != "host":
        pytest.importorskip("unicorn", reason="needs the firmware extra")
    result = cg.validate(*engine(integrator=integrator), target=target, precision="float32")
    assert (result.failures, result.unchecked) == ([], ["budget"])


def test_an_ekf_sees_through_a_table():
    controller, scenario = engine()
    model = controller.model
    sensor = cg.Table([0, 2, 5, 8], [0, 3, 5, 6])(model.state[0])
    ekf = cg.EKF(model, sensor, 1e-3, 1e-3, initial_state=[0.6, 0.1], initial_spread=0.2)
    run = cg.simulate(controller.replace(estimator=ekf), scenario, "float32")
    assert np.abs(run.estimation.errors[20:]).max() < 1e-3


def test_it_compiles_without_warnings(tmp_path):
    cg.generate(engine()[0], tmp_path, precision="float32")
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror"]
    for command in (["gcc", "-std=c99", "-O2"], ["gcc", "-DCTRLGEN_PORTABLE"], ["clang", "-xc++"]):
        if shutil.which(command[0]):
            subprocess.run([*command, *strict, "-c", "controller.c"], cwd=tmp_path, check=True)


def test_data_decide_the_digest_but_not_the_length_of_the_code():
    def controller(size, scale=1.0):
        grid = np.linspace(0, 1, size) ** 2
        return law(cg.Table(grid, scale * np.sin(grid))(a))

    assert controller(10).digest() == controller(10).digest() != controller(10, 1 + 1e-12).digest()
    assert len({cg.render_c(controller(size))["controller.c"].count(";") for size in (10, 10_000)}) == 1


def test_a_table_of_a_parameter_can_be_a_bound():
    u, speed, limit = ca.SX.sym("u"), cg.Parameter("speed", 1.0), cg.Table([0, 1, 3], [0.125, 0.5, 1])
    model = cg.Model(a, u, ode=u, dt=0.1)
    built = cg.build(cg.MPC(model, 8, (a - 5) ** 2 + u**2, constraints=[ca.fabs(u) <= limit(speed)]))
    assert built.step([0]) == [0.5]
    built.params.speed = 7
    assert built.step([0]) == [1]


@pytest.mark.parametrize("options", [(), ("linear",), ("smooth", "extend"), ("linear", "extend")])
def test_messages_show_a_table_as_a_call(options):
    curve, surface = cg.Table(EVEN, MAP[:, 0], *options), cg.Table((EVEN, UNEVEN), MAP, *options)
    assert describe(curve(a * b) + a <= b * surface(a, b)) == "table(x_0 * x_1) + x_0 <= x_1 * table(x_0, x_1)"


def test_a_fault_in_a_tables_argument_is_named():
    controller = law(ca.fmin(cg.Table(EVEN, MAP[:, 0])(ca.log(a)), 1))
    assert "'log(x_0)'" in controller.diagnose(np.array([-1.0, 0]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cg.Table([0, 2, 1], [0, 0, 0]), "grid is not sorted: 1 follows 2, at index 2"),
        (lambda: cg.Table(([0, 1], [0, 1, 1]), np.zeros((2, 3))), "column grid repeats 1"),
        (lambda: cg.Table([0], [0]), "at least 2 points"),
        (lambda: cg.Table([0, np.nan], [0, 0]), "grid must be finite"),
        (lambda: cg.Table([0, 1], [0, np.nan]), "values must be finite"),
        (lambda: cg.Table([0, 1], [0, a]), "values must be"),
        (lambda: cg.Table((EVEN, UNEVEN), MAP.T), r"shape \(8, 7\), but its grid needs \(7, 8\). Transpose"),
        (lambda: cg.Table([[0, 1]] * 3, np.zeros((2, 2, 2))), "3 grids"),
        (lambda: cg.Table(range(100_001), np.zeros(100_001)), "limit of 100,000"),
        (lambda: cg.Table([0, 1], [0, 1], "cubic"), "smooth, linear"),
        (lambda: cg.Table([0, 1], [0, 1], outside="wrap"), "hold, extend"),
        (lambda: cg.Table([0, 1], [0, 1])(a, b), "takes 1 argument"),
        (lambda: cg.Table((EVEN, UNEVEN), MAP)(x, [a, a, b]), r"sizes \[2, 3\]"),
        (lambda: cg.render_c(law(cg.Table([1e9, 1e9 + 1], [0, 1])(a)), precision="float32"), "cannot tell apart"),
        (lambda: law(ca.interpolant("lift", "linear", [[0, 1]], [0, 1])(a)), "'lift'.*cg.Table"),
        (lambda: law(ca.interpolant("lift", "bspline", [EVEN], EVEN)(a)), "'lift'.*cg.Table"),
        (lambda: cg.Table([0, 1], [0, 1])(ca.Function("own", [a], [a**2], {"never_inline": True})(a)), "'own'"),
    ],
)
def test_bad_tables_are_refused(make, message):
    with pytest.raises(cg.SpecError, match=message):
        make()
