"""`portable/1`: the same bits on every machine. docs/spec/portable.md gives each formula.

Sums are exact (`exact`), and everything else is built from single IEEE operations. Never use here what may
fuse a multiplication with an addition (`alpha=`, `addcmul`, `lerp`), a library's `exp`, `log` or `pow`,
torch's `sqrt`, a sum of floats that are not on a grid, or a division by a Python number.
"""
