"""Everything by which a record could be recognised, gathered before it is forgotten."""

from poul.protocol.files import evidence
from poul.protocol.files.tensors import load_tensors
from poul.trainer.journal.ledger import Ledger
from poul.trainer.store import evidence_files
from poul.trainer.store.index import name_hashes
from poul.trainer.store.state import Paths
from tests.runs import LAYOUT, arrays_of, files_of, id_of


def place_of(root, number):
    ledger = Ledger(Paths(root))
    [[position]] = ledger.index.matching("ids", name_hashes(ledger.secrets.index_key, "id", [id_of(number)]))
    return position, *ledger.index.take("places", [position])[0].tolist()


def traces_of(root, number):
    """The id, the bytes and the salts, and the salts and weights of every stage and model that saw it."""
    ledger, (position, shard, first) = Ledger(Paths(root)), place_of(root, number)
    records = evidence_files.read_slice(root, shard, first)
    traces = {
        "id": id_of(number).encode(),
        "bytes": LAYOUT.join(arrays_of([number])).tobytes()[:24],
        "salt": records.salts[records.positions == position].tobytes(),
        "owner salt": ledger.index.take("owner_salts", [position]).tobytes(),
        "fingerprint": ledger.index.take("fingerprints", [position]).tobytes(),
    }
    for index, stage in ledger.state.stages[shard].items():
        if index >= first:
            stem = evidence.stage_stem(shard, index, stage.key)
            opening = evidence_files.read_opening(root, stem)
            traces |= {f"{stem} salt": opening.salt, f"{stem} digest": opening.states[-1].weights}
            for path in root.glob(f"{stem}.*.safetensors"):
                weights = [
                    a for name, a in load_tensors(path.read_bytes(), "").items() if name.startswith("model/")
                ]
                traces[path.name] = max(weights, key=lambda array: array.size).tobytes()
    return traces


def found(root, traces):
    files = files_of(root)
    return sorted(what for what, trace in traces.items() if any(trace in data for data in files.values()))
