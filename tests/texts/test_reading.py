import shutil

import msgspec
import pytest

from poul import InputError
from poul.data import Options, Schema, read, read_as
from poul.protocol.errors import Invalid
from tests.runs import cli

pytest.importorskip("transformers")

from tests.texts.bases import messages, saved


def fields(texts, base, **options):
    rows = [{"text": text, "topic": "ab"[n % 2]} for n, text in enumerate(texts)]
    records = read(rows, Options(text="text", base=base, **options))
    return records, {name: array.tolist() for name, array in records.layout.split(records.rows()).items()}


def test_a_classifiers_text_is_framed_cut_and_padded(encoder):
    records, found = fields(["Lost card", "fee rate cash pin"], encoder, label="topic", max_length=5)
    assert found == {
        "input_ids": [[2, 6, 4, 3, 0], [2, 7, 8, 9, 3]],
        "attention_mask": [[1, 1, 1, 1, 0], [1] * 5],
        "y": [0, 1],
    }
    assert (
        "1 text is cut to 5 tokens; the longest has 6. The first is at the table, row 2"
        in records.warnings[-1]
    )


def test_a_causal_text_gets_an_end_unless_it_is_cut(decoder):
    _, found = fields(["lost card", "fee rate cash pin pin"], decoder, max_length=4)
    assert found["input_ids"] == [[6, 4, 3, 3], [7, 8, 9, 5]]
    assert found["labels"] == [[6, 4, 3, -100], [7, 8, 9, 5]]


def test_the_schema_owes_nothing_to_the_texts(decoder):
    assert fields(["pin"], decoder)[0].schema == fields(["fee " * 99, "cash"], decoder)[0].schema


def test_a_file_gives_the_same_records_however_it_was_saved(decoder, tmp_path):
    records, _ = fields(["café\ncard pin", "NA"], decoder)
    (tmp_path / "saved.csv").write_bytes(
        '\ufeffText;x\r\n" cafe\u0301\r\ncard\xa0pin ";1\r\nNA;2\r\n\r\n'.encode()
    )
    again = read_as(tmp_path / "saved.csv", records.schema, Options(base=decoder))
    assert again.rows().tobytes() == records.rows().tobytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base": None}, "--text needs --base"),
        ({"text": None, "label": "topic"}, "--base does not apply"),
        ({"text": "txet"}, "Did you mean 'text'"),
        ({"owner": "text"}, "named twice"),
        ({"max_length": 17}, "from 2 to 16"),
        ({"max_length": 2}, "no room"),
        ({"text": "note"}, "row 2: the text in column 'note' is empty"),
        ({"base": "."}, "has no tokenizer.json"),
    ],
)
def test_mistakes_are_named(encoder, options, cause):
    rows = [{"text": "pin", "topic": "a", "note": "fee"}, {"text": "fee", "topic": "b", "note": " "}]
    with pytest.raises(InputError, match=cause):
        read(rows, Options(**{"text": "text", "base": encoder} | options))


def test_another_tokenizer_is_refused(encoder, decoder):
    schema = fields(["pin"], decoder)[0].schema
    mixed = shutil.copytree(decoder, "mixed")
    shutil.copy(encoder / "tokenizer.json", mixed)
    for base, cause in ((mixed, "not the one that the run was sealed with"), (None, "--base MODEL")):
        with pytest.raises(InputError, match=cause):
            read_as([{"text": "pin"}], schema, Options(base=base))


def test_a_schema_of_tokens_must_describe_its_layout(decoder):
    schema = fields(["pin"], decoder)[0].schema
    assert Schema.from_bytes(schema.to_bytes()) == schema
    shorter = msgspec.structs.replace(schema.layout, fields=schema.layout.fields[:2])
    for change in ({"format": 1}, {"tokens": None}, {"source": "fields"}, {"layout": shorter}):
        with pytest.raises(Invalid):
            Schema.from_bytes(msgspec.structs.replace(schema, **change).to_bytes())


def test_inspect_counts_tokens_and_notices_lists_of_messages(decoder, tmp_path):
    rows = [*messages(range(2)), {"text": [{"role": "user"}]}]
    found = cli("inspect", saved(tmp_path / "a.jsonl", rows), "--text", "text", "--base", decoder, "--json")
    longest = max(len(row["text"].split()) for row in rows[:2]) + 1
    assert (found["task"], found["columns"][0]["tokens"]["most"]) == ("causal", longest)
    assert "line 3 holds a list of messages" in found["warnings"][-1]
