"""The kernels that divide a leaf's members and sum their terms by bin."""

from typing import Any

import numpy as np

from poul.engine.trees.columns import Integers
from poul.fast.compiling import prefetch
from poul.fast.storing import inline, task
from poul.fast.trees.kernels.arithmetic import part_range
from poul.fast.trees.space import AHEAD, BLOCK, GROUP, NARROW, STRIDE, Members, Space

TILE = 256  # members whose codes are copied together


@task
def copy_codes(space: Space, part: int) -> None:
    """Lays the tree's narrow columns out by member."""
    begin, end = part_range(len(space.terms), part, len(space.ranges))
    for first in range(begin, end, TILE):
        tile = space.by_member[first : min(first + TILE, end)]
        for place in range(space.rules[0].columns):
            column = space.columns[place]
            if column.size <= NARROW:
                codes, slot = space.narrow[column.row, first:], np.uint64(column.slot)
                for i in range(len(tile)):
                    tile[i, slot] = codes[i]


@task
def partition(space: Space, part: int) -> None:
    """Of the leaf `larger`. Its right side becomes the leaf `smaller`."""
    rules = space.rules[0]
    column = space.columns[space.splits[rules.larger].place]
    old, new = space.ranges[part, rules.larger], space.ranges[part, rules.smaller]
    for side in (0, 2):
        members, spare = space.order[old[side] : old[side + 1]], space.spare[old[side] :]
        if column.size <= NARROW:
            left = divide(members, spare, space.narrow[column.row], space.goes_left)
        else:
            left = divide(members, spare, space.wide[column.row], space.goes_left)
        new[side], new[side + 1] = old[side] + left, old[side + 1]
        old[side + 1] = new[side]


@task
def divide(members: Members, spare: Members, codes: Any, goes_left: Any) -> int:
    """Moves those that go left to the front, without a branch, and counts them."""
    left = np.uint64(0)
    for i in range(np.uint64(len(members))):
        member = members[i]
        members[left] = spare[i - left] = member
        left += goes_left[codes[member]]
    return int(move_back(members, spare, np.int64(left)))


@inline
def move_back(members: Members, spare: Members, left: Any) -> Any:
    right = members[left:]
    for i in range(len(right)):
        right[i] = spare[i]
    return left


@task
def fill(space: Space, part: int) -> None:
    """Sums the part's share of a large leaf, the `smaller` one."""
    rules = space.rules[0]
    own = len(space.leaves) + part - 1 if part else space.leaves[rules.smaller].histogram
    histogram, ranges = space.histograms[own], space.ranges[part, rules.smaller]
    clear(space, histogram, 0, rules.columns)
    for first in range(ranges[0], ranges[1], BLOCK):
        count = gather(space, part, space.order[first : min(first + BLOCK, ranges[1])], 0)
        place = 0
        while place < rules.columns:
            last = group_end(space, place, rules.columns)
            add_block(space, part, count, histogram, place, last)
            place = last


@inline
def group_end(space: Space, first: int, last: int) -> int:
    """The columns that are left make groups of equal size."""
    groups = (last - first + GROUP - 1) // GROUP
    return first + (last - first + groups - 1) // groups


@inline
def clear(space: Space, histogram: Integers, first: int, last: int) -> None:
    for place in range(first, last):
        column = space.columns[place]
        cells = histogram[column.start : column.start + column.size]
        for i in range(len(cells)):
            cells[i] = 0


@inline
def gather(space: Space, part: int, members: Members, held: int) -> int:
    """Appends to the part's block, and returns how many it then holds."""
    numbers, terms = space.block_members[part, held:], space.block_terms[part, held:]
    for i in range(len(members)):
        numbers[i], terms[i] = members[i], space.terms[members[i]]
    return held + len(members)


@inline
def add_block(space: Space, part: int, count: int, histogram: Integers, first: int, last: int) -> None:
    """Adds the part's block to one group of columns."""
    members, terms = space.block_members[part], space.block_terms[part, :count]
    slot, narrow = space.columns[first].slot, space.columns[last].slot - space.columns[first].slot
    if narrow:
        _add_narrow(members, terms, space.by_member, slot, narrow, histogram[slot * STRIDE :])
    for place in range(first, last):
        column = space.columns[place]
        if column.size > NARROW:
            codes, cells = space.wide[column.row], histogram[column.start :]
            for i in range(len(terms)):
                cells[codes[members[i]]] += terms[i]


@task
def _add_narrow(
    members: Members, terms: Integers, codes: Any, slot: int, count: int, cells: Integers
) -> None:
    """Most of the training's time goes here. `members` has room to look ahead in."""
    width = codes.shape[1]
    for i in range(len(terms)):
        prefetch(codes, np.int64(members[np.uint64(i + AHEAD)]) * width + slot)
        row, term = codes[members[i]], terms[i]
        for column in range(GROUP):  # a fixed length, so that it is unrolled
            if column < count:
                cells[np.uint64(column * STRIDE) + row[np.uint64(slot + column)]] += term
