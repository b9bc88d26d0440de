"""The ways to combine the terms of a loss."""

from typing import Literal, TypeAlias

Reduction: TypeAlias = Literal["mean", "sum", "none"]
