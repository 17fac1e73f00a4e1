"""What is estimated, and the coordinates of its error: three for a unit quaternion, and one for anything else."""

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import DeclaredParameter
from ctrlgen.specification.rotations import wrap
from ctrlgen.symbolic import entries, stack


class Chart:
    """`point` is the state, then the estimated parameters.

    The error of a quaternion q is a small rotation e in the body frame, in radians: the truth is q * (1, e / 2). It
    takes the places of q's vector part, so the covariance has full rank.
    """

    def __init__(self, model: Model, estimated: tuple[DeclaredParameter, ...]) -> None:
        self.point = stack([model.state, *(parameter.column for parameter in estimated)])
        self.following = ca.vertcat(model.next_state, self.point[model.nx :, 0])
        self.names = tuple(symbol.name() for symbol in entries(self.point))
        self.angles, self.quaternions = model.angles, [list(positions) for positions in model.quaternions]
        scalar_parts = {positions[0] for positions in self.quaternions}
        self.kept = [index for index in range(len(self.names)) if index not in scalar_parts]
        self.rotations = [index for positions in self.quaternions for index in positions[1:]]
        self.size = len(self.kept)
        self.state_errors = model.nx - len(self.quaternions)

    @property
    def error_names(self) -> tuple[str, ...]:
        return tuple(f"rotation about {self.names[i]}" if i in self.rotations else self.names[i] for i in self.kept)

    def slope(self, value: ca.SX) -> ca.SX:
        """The derivative of `value` with respect to the error."""
        return ca.mtimes(ca.jacobian(value, self.point), self._basis(self.point, 0.5))

    def next_error(self, change: ca.SX) -> ca.SX:
        """Small changes in `following`, one a column, as errors."""
        return ca.mtimes(self._basis(self.following, 2).T, change)

    def moved(self, error: ca.SX) -> ca.SX:
        """`point` corrected by `error`."""
        return self.normalised(self.point + ca.mtimes(self._basis(self.point, 0.5), error))

    def normalised(self, point: ca.SX) -> ca.SX:
        """With angles wrapped and quaternions of unit length. A zero quaternion becomes no rotation."""
        result = ca.SX(point)
        for index in self.angles:
            result[index] = wrap(point[index])
        for positions in self.quaternions:
            length = ca.norm_2(point[positions])
            result[positions] = ca.if_else(length == 0, ca.DM([1, 0, 0, 0]), point[positions] * (1 / length))
        return result

    def unit(self, numbers: np.ndarray) -> np.ndarray:
        """`normalised`, for numbers."""
        return np.array(ca.evalf(self.normalised(ca.SX(numbers)))).ravel()

    def error_spread(self, spread: ca.SX, field: str) -> ca.SX:
        """Standard deviations of the state's entries, as those of its error."""
        for positions in self.quaternions:
            if not all(ca.is_equal(spread[index], spread[positions[0]], 8) for index in positions):
                names = ", ".join(self.names[index] for index in positions)
                raise SpecError(f"{field} differs between {names}. Give a quaternion's four entries the same value.")
        return stack([spread[i] * (2 if i in self.rotations else 1) for i in self.kept[: self.state_errors]])

    def _basis(self, point: ca.SX, scale: float) -> ca.SX:
        basis = ca.SX.eye(len(self.names))
        for positions in self.quaternions:
            scalar, vector = point[positions[0]], point[positions[1:]]
            basis[positions, positions[1:]] = scale * ca.vertcat(-vector.T, scalar * ca.SX.eye(3) + ca.skew(vector))
        return basis[:, self.kept]
