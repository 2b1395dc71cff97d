def keep_in_parts(monkeypatch):
    """Even a tiny run keeps its folded log and its index as a large one does."""
    for name, value in {
        "own_log.LONG_LOG": 0,
        "own_log.UNKEPT_ENTRIES": 4,
        "people.index.PART_ROWS": 16,
        "people.intake.SEALED_AT_ONCE": 24,
        "parts.LOOKUP_PART": 128,
        "folded.column.PART_BYTES": 2**13,
        "folded.members.MOST_CHANGES": 3,
        "folded.members.MOST_RECENT": 8,
        "folded.entries.MOST_RECENT": 8,
        "folded.entries.LARGE_ENTRY": 500,
    }.items():
        monkeypatch.setattr(f"poul.store.{name}", value)
