"""What a log's entries mean, written from docs/spec/format.md, format-2.md and format-3.md alone.

A `size` is a number of entries: what holds at a size is what the log's first so many entries leave.
"""

import math
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.engine.strangers.log import H, Log, pieces, root, sha, signed, sized

FORMATS = {"format/2": 2, "format/3": 3}
FIRST_FORMAT = {"return": 3, "revision": 3, "retirement": 3, "asker": 3, "more": 3, "serves": 2}
FIELDS = {  # those that an entry must have, and those that it may
    "seal": ("format plan program key random schema roster", "secret seeded awaits_nonce supersedes"),
    "roster": ("commitments owners", "placement slice more"),
    "nonce": ("value", ""),
    "stage": ("shard slice key order batches checkpoints", "parent machine serves"),
    "request": ("records received", "owner asker"),
    "release": ("stages model date", "serves"),
    "upgrade": ("requires", ""),
    "rotation": ("key index old_signature new_signature", ""),
    "return": ("askers date", ""),
    "revision": ("date", "removes commitments owners slice"),
    "retirement": ("date", "successor key"),
}


@dataclass
class Record:
    """`listed` and `removed` are the indices of the entries that did so."""

    position: int
    commitment: bytes
    tag: bytes
    shard: int
    slice: int
    listed: int
    removed: float = math.inf


def ceiling(a, b):
    return -(-a // b)


def check_fields(entry):
    assert entry["kind"] in FIELDS, "an entry of no such kind"
    needed, optional = (set(names.split()) for names in FIELDS[entry["kind"]])
    assert needed <= entry.keys() <= needed | optional | {"kind", "requires"}, "an entry with other fields"


def roster_digest(roster):
    more = [roster["more"]] if "more" in roster else []
    return H("roster", roster["commitments"], roster["owners"], roster.get("placement", b""), *more)


def permutations(key, members, steps, size, newest=None):
    """`newest` counts the members of the stage's own slice, under permutations/2."""
    keystream = Cipher(algorithms.AES(H("stream", key, "order", 0, "")), modes.CTR(bytes(16))).encryptor()
    width, order = len(members).bit_length(), []
    while len(order) < steps * size:
        draws = struct.unpack(f"<{len(members)}Q", keystream.update(bytes(8 * len(members))))
        if newest is not None and not order:
            draws = [draw % 2**63 + 2**63 * (i < len(members) - newest) for i, draw in enumerate(draws)]
        order += [members[i] for _, i in sorted((draw >> width, i) for i, draw in enumerate(draws))]
    return pieces(order[: steps * size], size)


class History:
    """Judges every entry at its own place in the log."""

    def __init__(self, path):
        self.log = Log(path.read_bytes())
        self.entries, self.seal = self.log.entries, self.log.entries[0]
        for entry in self.entries:
            check_fields(entry)
        self.plan, self.format = self.seal["plan"], self.seal["format"]
        self.records, self.first_of, self.gone = {}, {}, {}  # by commitment, by tag, and by tag
        self.last_slice, self.folded = self.plan["slices"] - 1, math.inf
        self.read_beginning()
        for index in range(self.begun, len(self.entries)):
            entry = self.entries[index]
            assert self.entries[index - 1]["kind"] != "retirement", "an entry after the retirement"
            assert entry["kind"] != "nonce", "a nonce that is not awaited"
            self.check_format(entry)
            getattr(self, "judge_" + entry["kind"])(index, entry)

    def read_beginning(self):
        """The sealed rosters and the nonce, which are the first `begun` entries with the seal."""
        rosters, digest, nonce = [], self.seal["roster"], ""
        while digest:
            rosters.append(roster := self.entries[1 + len(rosters)])
            assert roster["kind"] == "roster" and roster_digest(roster) == digest, "not the sealed roster"
            digest = roster.get("more")
        assert self.format == 3 or len(rosters) == 1, "several rosters need a seal of format 3"
        assert len({"placement" in roster for roster in rosters}) == 1, "only some rosters are placed"
        self.format = max([self.format, *(FORMATS.get(name, 0) for name in rosters[0].get("requires", []))])
        self.begun = 1 + len(rosters)
        following = self.entries[self.begun : self.begun + 1]
        if self.seal.get("awaits_nonce") and following and following[0]["kind"] != "retirement":
            assert following[0]["kind"] == "nonce" and min(self.log.heads) <= self.begun, "no later nonce"
            nonce, self.begun = following[0]["value"], self.begun + 1
        self.seed = H("seed", self.log.origin, nonce)
        for index, roster in enumerate(rosters, 1):
            self.check_format(roster)
            assert "slice" not in roster, "a sealed roster with a slice"
            self.list_records(index, roster, None)

    def check_format(self, entry):
        if entry["kind"] != "upgrade":
            needed = [FORMATS.get(name, math.inf) for name in entry.get("requires", [])]
            needed += [FIRST_FORMAT.get(name, 1) for name in (entry["kind"], *entry)]
            assert max(needed) <= self.format <= 3, "an entry of another format"

    def numbers_of(self, tag, purpose):
        cipher = Cipher(algorithms.AES(H(purpose, self.seed)), modes.ECB())
        return struct.unpack("<QQ", cipher.encryptor().update(tag[:16]))

    def lot(self, record):
        return self.numbers_of(record.tag, "lots")[0]

    def list_records(self, index, roster, later_slice):
        commitments, tags = pieces(roster["commitments"]), pieces(roster["owners"])
        assert commitments and commitments == sorted(commitments), "a roster that does not ascend"
        assert len(tags) == len(commitments), "not one owner for each record"
        declared = list(struct.iter_unpack("<HH", roster.get("placement", b"")))
        shards, slices = self.plan["shards"], self.plan["slices"]
        for i, (commitment, tag) in enumerate(zip(commitments, tags, strict=True)):
            assert commitment not in self.records, "a record is listed again"
            assert tag not in self.gone, "an owner who asked is listed again"
            a, b = self.numbers_of(tag, "placement")
            shard, own_slice = declared[i] if declared else (a % shards, b % slices)
            first = self.first_of.setdefault(tag, (shard, own_slice))
            if later_slice is None:
                assert first == (shard, own_slice) and shard < shards and own_slice < slices, "a wrong place"
            place = first if later_slice is None else (first[0], later_slice)
            self.records[commitment] = Record(len(self.records), commitment, tag, *place, index)

    def remove_records(self, index, commitments):
        for commitment in pieces(commitments):
            record = self.records.get(commitment)
            assert record and record.removed > index, "a record that does not remain is removed"
            record.removed = index

    def judge_roster(self, index, entry):
        assert not entry.keys() & {"placement", "more"}, "a later roster with a sealed one's fields"
        allowed = [None] if self.format == 1 else [self.last_slice, self.last_slice + 1]
        assert entry.get("slice") in allowed, "a roster of another slice"
        self.last_slice = entry.get("slice", self.last_slice + 1)
        self.list_records(index, entry, self.last_slice)

    def judge_request(self, index, entry):
        assert entry["records"] or "asker" in entry, "a request for nothing"
        self.remove_records(index, entry["records"])
        if owner := entry.get("owner"):
            tags = {self.records[commitment].tag for commitment in pieces(entry["records"])}
            assert owner in tags and ("asker" in entry or len(tags) == 1), "not the owner's records"
            assert all(record.tag != owner for record in self.remaining(index + 1)), "the owner remains"
            self.gone[owner] = index

    def judge_revision(self, index, entry):
        adds = entry.keys() & {"commitments", "owners", "slice"}
        assert entry.get("removes") or adds, "a revision of nothing"
        self.remove_records(index, entry.get("removes", b""))
        if adds:
            self.judge_roster(index, entry)

    def judge_return(self, index, entry):
        """It changes no member."""

    def judge_rotation(self, index, entry):
        """`Log` has checked it."""

    def judge_retirement(self, index, entry):
        assert ("successor" in entry) == ("key" in entry), "a successor needs its key"

    def judge_upgrade(self, index, entry):
        required = [FORMATS.get(name, 0) for name in entry["requires"]]
        assert len(required) == 1 and required[0] > self.format, "an upgrade to no newer format"
        self.format = required[0]
        if self.format == 2:
            self.folded, self.last_slice = index, min(self.last_slice, self.plan["slices"])

    def judge_stage(self, index, entry):
        size, shard = self.checked_size(index), entry["shard"]
        keys = self.stage_keys(shard, size)
        assert entry["key"] == keys.get(entry["slice"]), "a stage of other members"
        earlier = [key for its_slice, key in keys.items() if its_slice < entry["slice"]]
        parents = [entry["parent"]] if "parent" in entry else []
        assert self.keys_of(parents, index) == earlier[-1:], "a stage that continues another"
        batches = self.batches(entry, size)
        digests = b"".join(H("batch", entry["key"], struct.pack(f"<{len(b)}I", *b))[:16] for b in batches)
        assert (entry["batches"], entry["order"]) == (digests, H("order", digests)), "other batches"
        segments = ceiling(len(batches), self.plan["segment"])
        assert len(entry["checkpoints"]) == 32 * (segments + 1), "another number of checkpoints"

    def judge_release(self, index, entry):
        size = self.checked_size(index)
        shards = [list(self.stage_keys(shard, size).values()) for shard in range(self.plan["shards"])]
        last = [keys[-1] for keys in shards if keys]
        assert self.keys_of(entry["stages"], index) == last, "a release of other members"
        for earlier in (self.entries[i] for i in self.indices("release", index)):
            assert earlier["stages"] != entry["stages"] or earlier["model"] == entry["model"], "two models"

    def indices(self, kind, size=None):
        return [index for index, entry in enumerate(self.entries[:size]) if entry["kind"] == kind]

    def keys_of(self, indices, size):
        assert set(indices) <= set(self.indices("stage", size)), "no earlier stage"
        return [self.entries[index]["key"] for index in indices]

    def served(self, index):
        return self.entries[index].get("serves", index)

    def released(self, size=None):
        """The size that the latest release serves, or 0."""
        return max(map(self.served, self.indices("release", size)), default=0)

    def checked_size(self, index):
        assert max(self.begun, self.released(index)) <= self.served(index) <= index, "serves another size"
        return self.served(index)

    def remaining(self, size):
        return [record for record in self.records.values() if record.listed < size <= record.removed]

    def slice_at(self, record, size):
        return min(record.slice, self.plan["slices"]) if record.listed < self.folded < size else record.slice

    def members(self, shard, last, size):
        held = [r for r in self.remaining(size) if r.shard == shard and self.slice_at(r, size) <= last]
        return sorted(held, key=lambda record: (self.slice_at(record, size), record.position))

    def stage_keys(self, shard, size):
        """Of the shard's stages that exist, by ascending slice."""
        filled, keys = {self.slice_at(r, size) for r in self.remaining(size) if r.shard == shard}, {}
        for last in sorted(filled.union(range(self.plan["slices"]))):
            if commitments := b"".join(record.commitment for record in self.members(shard, last, size)):
                keys[last] = H("stage", self.seed, shard, last, sha(sized("poul/1/members") + commitments))
        return keys

    def batches(self, stage, size):
        plan, members = self.plan, [r.position for r in self.members(stage["shard"], stage["slice"], size)]
        if plan["sampler"] == "rounds/1":
            return [members] * ceiling(plan["epochs"], plan["slices"])
        assert plan["sampler"] in ("permutations/1", "permutations/2"), "a sampler that is not written here"
        B, newest = plan["batch_size"], None
        steps = ceiling(2 * plan["epochs"] * len(members), (plan["slices"] + 1) * B)
        if plan["sampler"] == "permutations/2":
            newest = len(members) - len(self.members(stage["shard"], stage["slice"] - 1, size))
            steps = max(steps, ceiling(newest, B))
        return permutations(stage["key"], members, steps, B, newest)

    def pending(self, size=None):
        """The indices of the requests that are not honoured."""
        if self.indices("retirement", size):
            return []
        served = self.released(size)
        waiting = min((r.removed for r in self.records.values() if r.removed >= served), default=math.inf)
        return [index for index in self.indices("request", size) if not served or index >= waiting]


def check_signature(seal):
    link = seal["supersedes"]
    parts = link["origin"], link["size"], link["root"], seal["key"], seal["random"], seal["roster"]
    assert ("key" in link) == ("signature" in link), "half a signature"
    assert "key" not in link or signed(link["key"], link["signature"], H("succession", *parts)), (
        "a false link"
    )


def check_link(old, new):
    """`new` supersedes `old`, which may have grown since."""
    link, seal = new.seal["supersedes"], new.seal
    size = link["size"]
    assert (link["origin"], link["root"]) == (old.log.origin, root(old.log.stored[:size])), "another history"
    assert size <= len(old.entries), "a link beyond the log"
    rotations = [old.entries[index] for index in old.indices("rotation", size)]
    assert link.get("key") in (None, [old.seal, *rotations][-1]["key"]), "a link of another key"
    if "successor" in (last := old.entries[-1]):
        assert (last["successor"], last["key"]) == (new.log.origin, seal["key"]), "retired for another"
    carried = [
        (
            b"",
            old.entries[i]["received"],
            old.entries[i].get("asker", H("carried-request", link["origin"], i)),
        )
        for i in old.pending(size)
    ]
    requests = [new.entries[index] for index in new.indices("request")[: len(carried)]]
    assert [(r["records"], r["received"], r.get("asker")) for r in requests] == carried, "a request is lost"


def earlier_logs(history, folder):
    """Follows the links as far as the folder has their logs, and returns those, the newest first."""
    chain = [history]
    while link := chain[-1].seal.get("supersedes"):
        path = folder / f"{link['origin'].removeprefix('poul/')}.bin"
        check_signature(chain[-1].seal)
        if not path.exists():
            break
        old = History(path)
        check_link(old, chain[-1])
        before = {tag for tag, index in old.gone.items() if index < link["size"]}
        assert not any(before & later.first_of.keys() for later in chain), "a forgotten owner is listed again"
        members = history.remaining(len(history.entries))
        assert not any(record.tag in old.gone for record in members), "a forgotten owner is still a member"
        chain.append(old)
    return chain[1:]
