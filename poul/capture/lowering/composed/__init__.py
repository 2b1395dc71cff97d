"""ATen operators that take many of a program's operators, such as an LSTM, a sine or a sort.

On constants they are not composed, but computed once and stored.
"""

from poul.capture.lowering.composed import (  # noqa: F401
    distances,
    draws,
    functions,
    ordering,
    picking,
    recurrent,
    resampling,
    windows,
)
