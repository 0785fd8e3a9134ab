"""CSV and JSON arrays for `suisha enqueue --from`, as people and spreadsheets save them."""

import enum
import io
import itertools
import json
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import pytest

from suisha import ArgumentError
from suisha._cli import sending
from suisha._wire import csv_rows, json_array, lines
from suisha.testing import harness
from tests.support import ROOT

SAMPLE = (ROOT / "examples/invoices/invoices.csv").read_text("utf-8")
INVOICES = [
    (1001, "Ann Ōta", Decimal("19.90"), date(2026, 2, 1), True, "none"),
    (1002, "Müller, Jörg", Decimal(1250), date(2026, 2, 15), False, 'Said "next week"'),
    (120000000417, "Zoë O'Neill", Decimal("7.25"), date(2026, 3, 4), True, "Second notice"),
]
LaxTime = Annotated[datetime, pydantic.Field()]


class Plan(enum.Enum):
    FREE = "free"


@pytest.fixture
def send(local, tmp_path, monkeypatch):
    """Enqueues the file's jobs and runs them. A refusal must have sent nothing."""
    monkeypatch.setattr(sending.loading, "load", lambda *_: local)

    def send(function, content, **options):
        job = local.job(name="job", **options)(function)
        (tmp_path / "input").write_bytes(content.encode() if type(content) is str else content)
        with harness(local) as h:
            try:
                sending.enqueue("job", source="input")
            except ArgumentError as error:
                assert (h.enqueued(job), str(error).lower().count("nothing was sent")) == ([], 1)
                return str(error)
            h.run()
        return None

    return send


@pytest.fixture
def invoices(send):
    def invoices(content):
        got = []

        def invoice(
            customer_id: int,
            name: str,
            amount: Decimal,
            due: date,
            remind: bool = False,
            note: str = "none",
        ):
            got.append((customer_id, name, amount, due, remind, note))

        return send(invoice, content) or got

    return invoices


@pytest.fixture
def cell(send):
    def cell(kind, written, delimiter=",", **options):
        got = []

        def take(value: kind, other: int):
            got.append(value)

        return send(take, f"value{delimiter}other\n{written}{delimiter}1\n", **options) or got

    return cell


def delimited(by):
    return SAMPLE.replace(",", by).replace(f"Müller{by}", "Müller,")


SAME = {
    "clean": SAMPLE,
    "mark and CRLF": "\ufeff" + SAMPLE.replace("\n", "\r\n"),
    "CR and no last newline": SAMPLE.replace("\n", "\r").rstrip(),
    "mark before a quote": "\ufeff" + SAMPLE.replace("customer_id", '"customer_id"'),
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "Excel's hint": "sep=;\n" + delimited(";"),
    "spaces": delimited(", "),
    "blank rows": "\n,,,,,\n" + SAMPLE.replace("\n", "\n\n,,,,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in SAMPLE.splitlines()),
    "headings": SAMPLE.replace("customer_id,name", " Customer ID , NAME "),
    "capitals": SAMPLE.replace("true", "TRUE").replace("false", "FALSE"),
    "floats": SAMPLE.replace("1001", "1001.0").replace("417", "417.00"),
    "midnight": SAMPLE.replace("2026-02-01", "2026-02-01 00:00:00"),
    "joined files": SAMPLE.replace("1002", f"\ufeff{SAMPLE.splitlines()[0]}\n1002"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_spreadsheet_gives_the_same_jobs_however_it_is_saved(invoices, name):
    assert invoices(SAME[name]) == INVOICES


REFUSED = {
    'Row 2, column "name": it is not UTF-8': SAMPLE.replace("Ō", "Ö").encode("cp1252"),
    "Row 1: it is not UTF-8 text": SAMPLE.encode("utf-16"),
    "Row 1: it is not UTF-8": SAMPLE.encode("utf-16-le"),
    'Row 2, column "amount": "19,90" has a decimal comma': delimited(";").replace("19.", "19,"),
    'Row 4, column "customer_id": "1.2E+11" is in': SAMPLE.replace("120000000417", "1.2E+11"),
    'Row 5, column "due": "04/03/2026" is a local date': "\n"
    + SAMPLE.replace("2026-03-04", "04/03/2026"),
    "with no title or comment above it": "Invoices\n" + SAMPLE,
    'Did you mean "remind"? Rename': SAMPLE.replace("remind", "remnd"),
    'Row 1, column 6: the header has "name" twice': SAMPLE.replace("note", "Name"),
    "Row 1: the header lacks amount, due": "customer_id,name\n1,Ann\n",
    "Row 4, column 7: it has a value but no heading": SAMPLE.replace("Second", "Second,"),
    'Row 4, column "note": the row ends before it': SAMPLE.removesuffix(",Second notice\n"),
    "Row 4: its quotes do not pair up": SAMPLE.replace("Second", '"Second'),
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_what_is_ambiguous_or_broken_is_named_and_nothing_is_sent(invoices, complaint):
    assert complaint in invoices(REFUSED[complaint])


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        (int, "+007", 7),
        (int, "9007199254740993.0", 9007199254740993),
        (int | None, "", None),
        (float, "1.2E+11", 1.2e11),
        (float, "-.5", -0.5),
        (float, "1.234", 1.234),
        (Decimal, "1.990E+01", Decimal("19.9")),
        (pydantic.condecimal(gt=0), "12345678901234567.10", Decimal("12345678901234567.10")),
        (bool, "No", False),
        (bool, "1", True),
        (str, "007", "007"),
        (str, "TRUE", "TRUE"),
        (str, "", ""),
        (str, '="007"', "007"),
        (str, " a ", "a"),
        (str, '" a\r\nb "', " a\nb "),
        (Any, "7", 7),
        (Any, "TRUE", True),
        (date, "2026/2/1", date(2026, 2, 1)),
        (datetime, "2026-02-01 9:30", datetime(2026, 2, 1, 9, 30)),
        (time, "9:30", time(9, 30)),
        (Plan, "free", Plan.FREE),
        (Literal[1, 2], "2.0", 2),
        (list[int], '"[1, 2]"', [1, 2]),
    ],
)
def test_a_cell_is_converted_by_its_type(cell, kind, written, value):
    [got] = cell(kind, written)
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "written", "complaint"),
    [
        (int, "1.5", "Expected `int`, got `float`"),
        (int, "1.000", "decimals or thousands"),
        (int, "1 000", "thousands separator"),
        (int, "", "the cell is empty"),
        (Path, "", "the cell is empty"),
        (pydantic.PositiveInt, "1.2E+11", "scientific notation"),
        (str, "1,2E+11", "scientific notation"),
        (Any, "1.2E+11", "scientific notation"),
        (Decimal, "1.2E+11", "scientific notation"),
        (Decimal, "NaN", "is not a number"),
        (float, "1.234", "decimals or thousands"),
        (str, "#N/A", "a formula's error"),
        (date, "2026-02-01 09:30", "Write a date as"),
        (LaxTime, "46054.5", "days or seconds"),
        (bool, "WAHR", "Expected `bool`"),
    ],
)
def test_a_doubtful_cell_is_refused(cell, kind, written, complaint):
    refusal = cell(kind, written, ";")
    assert refusal.startswith('Row 2, column "value": ')
    assert complaint in refusal


def test_an_error_does_not_quote_a_redacted_cell(cell):
    refusal = cell(Plan, "hunter2", redact=["value"])
    assert "does not fit its type" in refusal
    assert "hunter2" not in refusal


def test_nor_a_cell_that_has_a_redacted_field(cell):
    refusal = cell(dict[str, int], '"{""api_token"": ""hunter2""}"', redact=["api_token"])
    assert "does not fit its type" in refusal
    assert "hunter2" not in refusal


class NoPhoneNumber(Exception): ...


def phone_number(text):
    if not str(text).startswith("+"):
        raise NoPhoneNumber(f"{text} needs a country code")
    return text


Phone = Annotated[str, pydantic.BeforeValidator(phone_number)]


def test_a_type_may_refuse_what_it_is_tried_with_by_any_error(cell):
    assert cell(Phone, "+4930123") == ["+4930123"]


def test_such_an_error_is_told_with_its_cell(cell):
    refusal = cell(Phone, "30123")
    assert refusal.startswith('Row 2, column "value": "30123" does not fit')
    assert "NoPhoneNumber: 30123 needs a country code" in refusal


def test_or_with_its_item_and_without_a_redacted_value(send):
    def call(phone: Phone): ...

    refusal = send(call, '[{"phone": "30123"}]', redact=["phone"])
    assert refusal.startswith("Item 1: ")
    assert "NoPhoneNumber: [redacted] needs" in refusal


def test_a_lone_cell_that_equals_its_heading_is_not_dropped(send):
    def define(word: str): ...

    assert 'Row 3, column "word": the cell is the same' in send(define, "word\nwool\nword\n")


ITEMS = [
    dict(zip(SAMPLE.splitlines()[0].split(","), each, strict=True)) | {"amount": str(each[2])}
    for each in INVOICES
]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("block", [1, 7, 65_536])
def test_an_array_gives_the_same_jobs_wherever_its_pieces_end(invoices, monkeypatch, indent, block):
    monkeypatch.setattr(lines, "_BLOCK", block)
    written = json.dumps(ITEMS, indent=indent, default=str, ensure_ascii=False)
    assert invoices(f"\ufeff\n {written}\n".replace("\n", "\r\n")) == INVOICES


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'[{"n": 1}, {"n": "x"}]', 'Item 2: job(): argument "n": Expected `int`'),
        (b'[{"n": 1},]', 'Item 2: there is a comma before the "]"'),
        (b'[{"n": 1} {"n": 2}]', "After item 1: a comma is missing"),
        (b'[{"n": 1}', 'After item 1: the file ends with no "]"'),
        (b'[{"n": 1}, {"n"', "Item 2: it is not valid JSON"),
        (b'[{"n": 1}][{"n": 1}]', "After the array: there is more text"),
        (b'[{"\xe9": 1}]', "Item 1: it is not UTF-8"),
        (b"[" * 100_000, "Item 1: it is nested more than 100"),
    ],
    ids=itertools.count(),
)
def test_a_broken_array_is_named_and_nothing_is_sent(send, content, complaint):
    def take(n: int): ...

    assert complaint in send(take, content)


@pytest.mark.parametrize("content", ["", " \n", "[ ]", SAMPLE.splitlines()[0]])
def test_a_file_with_no_rows_sends_nothing(invoices, content):
    assert invoices(content) == []


def test_a_quote_that_never_closes_is_refused_at_the_limit(local):
    @local.job
    def take(note: str): ...

    def endless(start):
        pieces = lines.pieces_of(io.BytesIO(start))
        return lines.begun(itertools.chain(pieces, itertools.repeat("text\n" * 10, 10_000)))

    with pytest.raises(ArgumentError, match=r"Row 2: .*limit"):
        list(csv_rows.read(endless(b'note\n"'), 1000, take._arguments, ()))
    with pytest.raises(ArgumentError, match=r"Item 1: .*over the limit of 1,000"):
        list(json_array.read(endless(b'[{"note": "'), 1000))
