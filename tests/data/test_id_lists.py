import pytest

from poul.data import Options, normalise_id, read, read_ids
from poul.protocol.errors import InputError

ROWS = [{"person": n, "payer": n, "payee": n, "email": n, "price": n, "y": n % 2} for n in range(4)]
SCHEMA = read(ROWS, Options(label="y", id="person", owner=["payer", "payee"], alias="email")).schema


@pytest.mark.parametrize(
    "text",
    [
        "007\nZoë",
        "\ufeff007\r\n\r\n  Zoe\u0308 \r\n007\r\n",
        "Person\n007\nperson\nZoë\n",
        'id\n"007"\n"Zoë"\n',
        "\uff10\uff10\uff17\u200b\nZoë",
        "007, Zoë",
        "007;Zoë\n",
        "007,\nZoë,\n",
        "id,person\n1,007\n2,Zoë\n",
        "Requests\n\nreceived;person\n2024-01-01;007\n2024-01-02;Zoë\n;\n",
    ],
)
def test_a_list_as_people_save_it(save, text):
    assert read_ids(save(text), schemas=[SCHEMA]) == ["007", "Zoë"]


def test_a_workbook_and_another_encoding(save, save_workbook):
    assert read_ids(save_workbook(list=[["person"], ["007"], [7]]), schemas=[SCHEMA]) == ["007", "7"]
    assert read_ids(save("Zoë\n", encoding="utf-16"), encoding="utf-16") == ["Zoë"]


def test_no_id_is_split_or_passed_over(save):
    ids = ["site|1", "NA", "#5", "owner", "Doe, J"]
    assert read_ids(save([[id_] for id_ in ids]), schemas=[SCHEMA]) == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("owner\n1\n", "headed 'owner', but was given as a list of ids"),
        ("Payee\n1\n", "headed 'Payee'"),
        ("email\n1\n", "headed 'email'"),
        ("Requests of May\npayer\n1\n", "headed 'payer'"),
        ("Requests of May\nperson\n1\n", "line 1 lies above the header"),
        ("price\n1\n", "headed 'price'"),
        ("Customer ID\n1\n", "headed 'Customer ID'"),
        ("owner,1,2\n", "no column is headed 'person'"),
        ("7\n3.90898E+16\n", "rounded by a spreadsheet"),
        ("1,234\n", "one number or several"),
        ("id,received\n1,today\n", "no column is headed 'person'"),
        ("Doe, J\nRoe, R\n", "line 1 has several cells"),
        ("person,received\n1,today\n,today\n", "line 3"),
        ("1,today\nperson,received\n2,today\n", "line 1 lies above the header"),
    ],
)
def test_an_ambiguous_list_is_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        read_ids(save(text), schemas=[SCHEMA])


@pytest.mark.parametrize("text", ["", "\n", "\ufeff", "person\n", "person,received\n"])
def test_an_empty_list_names_nobody(save, text):
    assert read_ids(save(text), schemas=[SCHEMA]) == []


@pytest.mark.parametrize(
    "text", ["7", "owners\n7", "payee\n7", "Email\n7", "person,email,payer\n1,a,7", "email,day\n7,1"]
)
def test_a_list_of_owners_may_be_headed_by_any_of_their_columns(save, text):
    assert read_ids(save(text), role="owner", schemas=[SCHEMA]) == ["7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("id\n7", "headed 'id'"), ("person\n7", "headed 'person'"), ("payer,payee\n7,8", "who asked")],
)
def test_a_list_of_something_else_is_not_read_as_owners(save, text, message):
    with pytest.raises(InputError, match=message):
        read_ids(save(text), role="owner", schemas=[SCHEMA])


def test_where_a_record_is_a_person_either_heading_is_right(save):
    schema = SCHEMA.with_people(["person"], ())
    assert read_ids(save("owner\n7"), schemas=[schema]) == ["7"]
    assert read_ids(save("id\n7"), role="owner", schemas=[schema]) == ["7"]


def test_ids_keep_their_case_and_must_be_unicode():
    assert normalise_id(" Ab\u00a0") == "Ab"
    with pytest.raises(InputError, match="UTF-8"):
        normalise_id("a\udcff")


def schema_with(**columns):
    rows = [dict.fromkeys(columns.values(), f"p{n}") | {"price": n, "y": n % 2} for n in range(4)]
    return read(rows, Options(label="y", **columns)).schema


@pytest.mark.parametrize("text", ["email\n7", "e_mail\n7\nE Mail", "day,EMAIL\n1,7", "customer_no\n7"])
def test_a_heading_may_differ_in_spaces_hyphens_and_underscores(save, text):
    schema = schema_with(id="Order", owner="Customer No", alias="E-Mail")
    assert read_ids(save(text), role="owner", schemas=[schema]) == ["7"]
    with pytest.raises(InputError, match=r"headed 'Order'|head it 'Order'"):
        read_ids(save(text), schemas=[schema])


@pytest.mark.parametrize("text", ["phone\n7", "phone,day\n7,1"])
def test_the_advice_names_the_aliases_too(save, text):
    schema = schema_with(id="Order", owner="Customer No", alias="E-Mail")
    with pytest.raises(InputError, match="'Customer No' or 'E-Mail'"):
        read_ids(save(text), role="owner", schemas=[schema])


def test_an_underscore_counts_where_it_tells_two_columns_apart(save):
    schema = schema_with(id="user_id", owner="userid")
    with pytest.raises(InputError, match="headed 'user_id', but"):
        read_ids(save("user_id\n7"), role="owner", schemas=[schema])
