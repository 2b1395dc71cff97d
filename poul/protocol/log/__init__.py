"""The signed log: its entries, frames, Merkle tree and heads."""
