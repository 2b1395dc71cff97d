"""Training batches come from the run, so a user's own loader must have nothing to add to them."""

import copy
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
    default_collate,
    default_convert,
)

from poul.capture.calling import named_tensors
from poul.capture.datasets.items import as_array, keys_of
from poul.engine.learner import Array
from poul.hooks.loop.owed import Loop
from poul.hooks.sampling import weights_problem
from poul.protocol.plan import Plan

TRIED_ITEMS, TRIES = 4, 8  # an augmentation may act only now and then
OWN_ORDER = "the plan draws the batches; remove it. To draw by weight, seal weights= or balanced=True"
AUGMENT = "apply it to the data set before Run.create, or put poul.RandomFlip or RandomCrop in the model"


def loader_problems(loader: Any, loop: Loop) -> list[str]:
    plan = loop.plan
    if not isinstance(loader, DataLoader):
        return [
            f"a {type(loader).__name__} of training loaders: seal one data set, and remove train_dataloader"
        ]
    if isinstance(loader.dataset, IterableDataset):
        return _other_size(loader.batch_size, plan) + _other_items(
            loader, list(islice(loader.dataset, TRIED_ITEMS))
        )
    batches: Any = loader.batch_sampler
    if type(batches) is not BatchSampler:
        return [f"the training loader's own batches: {OWN_ORDER}"]
    problems, sampler = _other_size(batches.batch_size, plan), batches.sampler
    data: Any = loader.dataset
    shuffles = type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == len(data)
    if type(sampler) is WeightedRandomSampler:
        if problem := weights_problem(sampler, data, loop):
            problems.append(f"the training loader's WeightedRandomSampler: {problem}")
    elif not shuffles and type(sampler) is not SequentialSampler:
        problems.append(f"the training loader's {type(sampler).__name__}: {OWN_ORDER}")
    items = [data[index] for index in range(min(TRIED_ITEMS, len(data)))]
    if items and not all(_alike(_arrays(data[0]), _arrays(items[0])) for _ in range(TRIES)):
        problems.append(f"a random transform in the training data set: {AUGMENT}")
    return problems + _other_items(loader, items)


def _other_size(size: int | None, plan: Plan) -> list[str]:
    if size in (None, plan.batch_size // plan.micro_batches):
        return []
    return [
        f"the training loader's batch_size={size} makes steps of {size * plan.micro_batches} records, "
        f"but the run was sealed with batch_size={plan.batch_size}: make them equal"
    ]


def _other_items(loader: DataLoader[Any], items: list[Any]) -> list[str]:
    if loader.collate_fn in (default_collate, default_convert) or not items:
        return []
    alike = len({tuple(array.shape for array in _arrays(item)) for item in items}) == 1
    for batch in [items] * TRIES if alike else [[item] for item in items]:  # poul pads texts itself
        expected = [np.stack(arrays) for arrays in zip(*map(_arrays, batch), strict=True)]
        found = named_tensors(loader.collate_fn(copy.deepcopy(batch))).values()
        if not _alike([tensor.numpy(force=True) for tensor in found], expected):
            return [f"the training loader's collate_fn changes the batches: {AUGMENT}"]
    return []


def _arrays(item: Any) -> list[Array]:
    arrays = (as_array(item if key is None else item[key]) for key in keys_of(item))
    return [array for array in arrays if array is not None]


def _alike(found: list[Array], expected: list[Array]) -> bool:
    """In any order, and as float32. A collate function may leave out an id."""

    def equal(a: Array, b: Array) -> bool:
        return np.array_equal(a.astype(np.float32), b.astype(np.float32), equal_nan=True)

    return all(any(equal(array, other) for other in expected) for array in found)
