"""RNN, GRU and LSTM, unrolled over the sequence's fixed length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from poul.capture.builder import BATCH, COMPOSED, Builder, Cannot, Value
from poul.capture.lowering.arithmetic import function
from poul.capture.lowering.layers import dropout

State = list[Value]  # the hidden state, and an LSTM's cell state
# From the projections of the input and of the hidden state, and the state, to the next state.
Cell = Callable[[Value, Value, State], State]


def _gate(x: Value, index: int, state: Value) -> Value:
    return x.cut(-1, index * state.shape[-1], (index + 1) * state.shape[-1])


def _plain(activation: str, given: Value, recalled: Value, state: State) -> State:
    return [function(activation, given + recalled)]


def _gru(given: Value, recalled: Value, state: State) -> State:
    (hidden,), gates = state, function("sigmoid", given + recalled)
    new = function("tanh", _gate(given, 2, hidden) + _gate(gates, 0, hidden) * _gate(recalled, 2, hidden))
    return [new + _gate(gates, 1, hidden) * (hidden - new)]


def _lstm(given: Value, recalled: Value, state: State) -> State:
    cell, both = state[1], given + recalled
    gates = function("sigmoid", both)
    cell = _gate(gates, 1, cell) * cell + _gate(gates, 0, cell) * function("tanh", _gate(both, 2, cell))
    return [_gate(gates, 3, cell) * function("tanh", cell), cell]


def _steps(x: Value) -> list[Value]:
    """Cut in two rounds, since each slice's gradient is as large as what it was cut from."""
    length = x.shape[0]
    block = round(length**0.5)
    blocks = [x.cut(0, start, min(start + block, length)) for start in range(0, length, block)]
    return [part.cut(0, step, step + 1) for part in blocks for step in range(part.shape[0])]


def _sweep(
    cell: Cell, x: Value, state: State, weights: Sequence[Value], biased: bool, backward: bool
) -> tuple[Value, State]:
    """One direction of one layer. A weight beyond the usual ones projects an LSTM's hidden state."""
    biases, projections = (weights[2:4], weights[4:]) if biased else ([None, None], weights[2:])
    outputs, direction = [], -1 if backward else 1
    for given in _steps(x.apply("linear", weights[0], biases[0]))[::direction]:
        state = cell(given, state[0].apply("linear", weights[1], biases[1]), state)
        for projection in projections:
            state[0] = state[0].apply("linear", projection, None)
        outputs.append(state[0])
    return x.builder.concat(outputs[::direction], 0), state


def _layers(cell: Cell, b: Builder, x: Value, first: Any, weights: Sequence[Value], *settings: Any) -> State:
    biased, layers, p, train, bidirectional, batch_first = settings
    x, first = x.swap(0, 1) if batch_first else x, [first] if isinstance(first, Value) else first
    if x.shape[0] % BATCH == 0:
        raise Cannot("it steps along the batch; set batch_first=True, or put the records on the second axis")
    directions, lasts = 1 + bidirectional, list[State]()
    count = len(weights) // (layers * directions)
    for layer in range(layers):
        x, outputs = dropout(b, x, p, train and layer > 0), list[Value]()
        for index in range(layer * directions, (layer + 1) * directions):
            state, own = [part.cut(0, index, index + 1) for part in first], weights[index * count :][:count]
            output, state = _sweep(cell, x, state, own, biased, bool(outputs))
            outputs.append(output)
            lasts.append(state)
        x = b.concat(outputs, -1)
    return [x.swap(0, 1) if batch_first else x, *(b.concat(parts, 0) for parts in zip(*lasts, strict=True))]


def _one_step(cell: Cell, b: Builder, x: Value, state: Any, *weights: Any) -> Any:
    to_input, to_hidden, *biases = (*weights, None, None)
    state = [state] if isinstance(state, Value) else state
    state = cell(
        x.apply("linear", to_input, biases[0]), state[0].apply("linear", to_hidden, biases[1]), state
    )
    return state if len(state) > 1 else state[0]


_CELLS: dict[str, Cell] = {
    "rnn_tanh": partial(_plain, "tanh"),
    "rnn_relu": partial(_plain, "relu"),
    "gru": _gru,
    "lstm": _lstm,
}
for _name, _cell in _CELLS.items():
    COMPOSED[_name], COMPOSED[f"{_name}_cell"] = partial(_layers, _cell), partial(_one_step, _cell)
