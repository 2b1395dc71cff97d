"""Lets a shard abstain on a record whose ids name embedding rows that it never trained.

An id is looked up once for each record, and a token many times. Training marks the rows that it looks up in
a buffer, and the prediction graph reads the marks into its output `votes`.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import permutations
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from poul.capture.calling import Caller
from poul.capture.checks.agreement import eagerly
from poul.data import Chunk
from poul.engine.network.inputs.scaling import Scaling
from poul.engine.network.program.graph import Graph, Node
from poul.engine.network.program.operators import TRAINED
from poul.engine.network.program.program import OUTPUT, VOTES, Program, prediction_typing
from poul.engine.network.program.tensors import Init, StoredTensor
from poul.prediction.programs import ancestors, selected
from poul.protocol.errors import InputError
from poul.protocol.wording import listing

MOST_IDS = 2  # in one table, as the two ends of a link; more are a loop over tokens
PROBED_SIZE = 3
SAMPLED_RECORDS = 2048

Lookups = dict[str, list[int]]  # from a table to the positions of the nodes that look its rows up


def id_lookups(program: Program) -> Lookups:
    """In the prediction graph, for the trained tables that it reads by ids alone."""
    graph, types = program.prediction, prediction_typing(program, PROBED_SIZE).types
    rows = {tensor.name: tensor.shape[:1] for tensor in program.tensors if tensor.kind == "parameter"}

    def by_id(name: str, position: int) -> bool:
        table, index = graph.nodes[position].operands
        sources = [graph.nodes[i] for i in ancestors(graph.nodes, [index])]
        learnt = any(node.op == "tensor" and node.name in rows for node in sources)
        one_each = types[index].shape[:1] == (PROBED_SIZE,) and types[index].size == PROBED_SIZE
        given = any(node.op == "input" for node in sources)
        return one_each and given and not learnt and types[table].shape[:1] == rows[name]

    found, whole = _lookups(graph)
    trained, _ = _lookups(program.training)
    return {
        name: positions
        for name, positions in found.items()
        if name in rows and name in trained and name not in whole and len(positions) <= MOST_IDS
        if all(by_id(name, position) for position in positions)
    }


def with_abstention(program: Program, call: Caller, sample: Chunk | None) -> Program:
    if not (lookups := id_lookups(program)):
        return program
    if sample and len(lookups) > 1 and len(program.parts) < 2:
        # Only its owner's shard knows such an id, so no other mark matters. Each would tell what they chose.
        personal = _personal_tables(program, call, sample)
        lookups = {name: lookups[name] for name in lookups if name in personal} or lookups
    marks = tuple(
        StoredTensor(
            _marks_of(tensor.name), "buffer", (tensor.shape[0], 1), Init("fill"), "int64", internal=True
        )
        for tensor in program.tensors
        if tensor.name in lookups
    )
    return replace(
        program,
        tensors=program.tensors + marks,
        training=_marking(program.training, lookups),
        prediction=_voting(program.prediction, lookups, len(program.parts)),
    )


def refuse_owners_ids(program: Program, call: Caller, sample: Chunk) -> None:
    """For early stopping. No step trains a held-out owner's row, so their loss says nothing of the model."""
    if len(set(sample.owners[:SAMPLED_RECORDS])) < 2 or not (lookups := id_lookups(program)):
        return
    if tables := sorted(_personal_tables(program, call, sample) & lookups.keys()):
        raise InputError(
            f"patience judges the model on held-out owners, but each owner has rows of their own in "
            f"{listing(tables)}, which would stay untrained for those. Leave out patience, and set the epochs"
        )


class _Rows(TorchFunctionMode):
    """Notes the rows that are looked up in each of the tables."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._names = {id(table): name for name, table in model.named_parameters()}
        self.found: list[tuple[str, list[int]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("embedding", "__getitem__", "index_select"):
            given = [a for a in tree_leaves((args, kwargs)) if isinstance(a, torch.Tensor)]
            for table, ids in permutations(given, 2):
                if id(table) in self._names and not ids.is_floating_point():
                    self.found.append((self._names[id(table)], ids.flatten().tolist()))
        return func(*args, **kwargs or {})


def _personal_tables(program: Program, call: Caller, sample: Chunk) -> set[str]:
    """Those in which no two of the sample's owners look up one row."""
    layout, rows, looked_up = program.layout, sample.rows[:SAMPLED_RECORDS], dict[str, list[Any]]()
    owners = sample.owners[: len(rows)] if sample.owners else range(len(rows))
    prepared, noted = Scaling(layout).prepare(layout.split(rows)), _Rows(call.model)
    with noted, suppress(IndexError):  # training names an id out of range
        eagerly(call.model, False, lambda: call({n: torch.from_numpy(prepared[n]) for n in call.inputs}))
    for table, ids in noted.found:
        looked_up.setdefault(table, []).extend(zip(ids, owners, strict=False))
    return {table for table, pairs in looked_up.items() if len(set(pairs)) == len(dict(pairs))}


def _marks_of(table: str) -> str:
    return f"{table}.{TRAINED}"


def _lookups(graph: Graph) -> tuple[Lookups, set[str]]:
    """Each tensor's lookups, and the tensors that are also read in another way."""
    found, whole, tables = defaultdict(list), set(), {}
    for position, node in enumerate(graph.nodes):
        if node.op == "tensor":
            tables[position] = node.name
        for slot, name in enumerate(tables.get(i) for i in node.operands):
            if name and node.op == "reshape":
                tables[position] = name
            elif name and (node.op, slot) == ("embedding", 0):
                found[name].append(position)
            elif name:
                whole.add(name)
    return found, whole


def _append(nodes: list[Node], op: str, *inputs: int, **settings: object) -> int:
    nodes.append(replace(Node(op, inputs), **settings))
    return len(nodes) - 1


def _marking(graph: Graph, tables: Lookups) -> Graph:
    """New nodes go last, since a random draw is keyed by its position."""
    nodes, (found, _) = list(graph.nodes), _lookups(graph)
    for name in tables:
        marks = _append(nodes, "tensor", name=_marks_of(name))
        for position in found[name]:
            _append(nodes, "mark", graph.nodes[position].operands[1], marks)
    return replace(graph, nodes=tuple(nodes))


def _voting(graph: Graph, lookups: Lookups, parts: int) -> Graph:
    """A column of votes for each part of the output, from the ids that this part depends on."""
    nodes, columns, output = list(graph.nodes), [], graph.outputs[OUTPUT]
    for part in graph.nodes[output].operands if parts > 1 else [output]:
        needed = ancestors(graph.nodes, [part])
        known = _append(nodes, "full", ints=(-1, 1), reals=(1.0,), dtype="int64")
        for name, position in ((table, p) for table in lookups for p in lookups[table] if p in needed):
            marks = _append(nodes, "tensor", name=_marks_of(name))
            marked = _append(nodes, "embedding", marks, graph.nodes[position].operands[1])
            known = _append(nodes, "mul", known, _append(nodes, "reshape", marked, ints=(-1, 1)))
        columns.append(known)
    votes = _append(nodes, "cast", _append(nodes, "concat", *columns, ints=(1,)), dtype="bool")
    whole = replace(graph, nodes=tuple(nodes), outputs={OUTPUT: output, VOTES: votes})
    first = ancestors(whole.nodes, [votes])  # so that the votes can be had without running the model
    return selected(whole, sorted(range(len(nodes)), key=lambda position: position not in first))
