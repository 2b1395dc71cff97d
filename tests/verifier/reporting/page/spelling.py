"""Random rows, each in a plain spelling and as one person's file might spell it."""

import csv
import io
import json
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

from tests.verifier.reporting.page.handmade import table_schema

KINDS = {"Age": "number", "net pay": "number", "share": "number", "born": "date", "seen": "date"}
KINDS |= {"Straße": "category", "job": "category", "note": "text"}
WORDS = [
    "Cook",
    "head nurse",
    "Müller",
    "ΟΔΥΣΣΕΥΣ",
    "Weiß",
    "İzmir",
    "東京",
    "a,b",
    "x;y",
    '5\' "6"',
    "107",
    "A/5 21171",
    "ﬁsh",
    "😀",
    "snake_case",
    "ไทย",
]
MISSING = ["", "NA", "n/a", "?", "null", "#N/A", "unknown"]
TARGETS = [
    ("classification", ("1", "High", "low pay"), ("label",)),
    ("multilabel", ("big", "red", "round"), ("label",)),
    ("multilabel", ("paid", "late"), ("paid", "late")),
    ("regression", ("label",), ("label",)),
    ("custom", (), ()),
]


class Speller:
    """The habits of one file. Each method gives a cell twice: plainly, and by those habits."""

    def __init__(self, draw):
        self.draw = draw
        self.decimal, self.order = draw.choice(".,"), draw.choice(["dmy", "mdy"])
        self.grouping = draw.choice(["", " ", "'", "\N{NARROW NO-BREAK SPACE}", ",."[self.decimal == ","]])
        self.money = draw.choice(["{}", "${}", "{} €", "CHF {}", "US${}"])
        self.task, self.classes, self.labels = draw.choice(TARGETS)
        capacity = draw.choice([0, 128])
        self.schema = table_schema(KINDS, self.task, self.classes, self.labels, capacity, ("-999", "unknown"))

    def row(self):
        cells = [
            self.whole(),
            self.amount(),
            self.share(),
            self.day(),
            self.moment(),
            self.word(),
            self.word(),
        ]
        cells = [self.perhaps_missing(cell) for cell in [*cells, self.words(self.draw.randint(1, 6), " ")]]
        return tuple(zip(*cells, *(self.label() for _ in self.labels), strict=True))

    def perhaps_missing(self, cell):
        return ("", self.draw.choice(MISSING)) if self.draw.random() < 0.06 else cell

    def figure(self, text):
        return text.translate({ord(","): self.grouping, ord("."): self.decimal})

    def whole(self):
        value = self.draw.choice([0, -999, *[self.draw.randint(-5, 120)] * 8])
        spelled = self.figure(
            self.draw.choice(
                ["{}", "{:+}", "{:.1f}", "{:03}", "{:.4e}", "-{:.2f}" * (not value) or "{}"]
            ).format(value)
        )
        return str(value), spelled.replace("-", self.draw.choice("--\N{MINUS SIGN}"))

    def amount(self):
        value = Decimal(self.draw.randrange(10 ** self.draw.randint(2, 12))).scaleb(-self.draw.randint(0, 3))
        spelled = self.money.format(self.figure(f"{value:,f}"))
        sign = self.draw.choice(["{}", "{}", "-{}", "({})", "{}-"])
        return f"{'-' * (sign != '{}')}{value}", sign.format(spelled)

    def share(self):
        value = Decimal(self.draw.randrange(100_000)).scaleb(-self.draw.randint(1, 4))
        return f"{value / 100:f}", self.figure(f"{value:f}") + self.draw.choice(["%", " %"])

    def day(self):
        day = datetime(1969, 1, 1) + timedelta(self.draw.randrange(36_500))
        one, two = (day.day, day.month) if self.order == "dmy" else (day.month, day.day)
        forms = [f"{one}/{two}/%Y", f"{one:02}.{two:02}.%y", f"{one:02}-{two:02}-%Y", "%Y/%m/%d", "%d-%b-%y"]
        forms += [f"{day.day} %B %Y", f"%b {day.day}th, %Y", "%a, %d %b %Y", f"%Y年{day.month}月{day.day}日"]
        return f"{day:%Y-%m-%d}", day.strftime(
            self.draw.choice(forms + ["%b-%Y", "%Y-%m"] * 9 * (day.day == 1))
        )

    def moment(self):
        # Near 1970 a float32 of days still tells seconds apart.
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(minutes=self.draw.randint(-(10**5), 10**5))
        zoned = moment.astimezone(timezone(timedelta(minutes=self.draw.choice([-480, -210, 60, 345]))))
        forms = [
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y-%m-%d %H:%M:%S.000+00",
            "%d %b %Y %I:%M %p",
            "%B %d, %Y at %H:%M UTC",
        ]
        spellings = [*map(moment.strftime, forms), zoned.isoformat(), f"{zoned:%a, %d %b %Y %H:%M:%S %z}"]
        return f"{moment:%Y-%m-%d %H:%M}", self.draw.choice(spellings)

    def recased(self, text):
        text = self.draw.choice([str, str.upper, str.lower])(text).replace(
            " ", self.draw.choice([" ", "  ", "\xa0"])
        )
        return unicodedata.normalize(self.draw.choice(["NFC", "NFD"]), text)

    def word(self):
        word = self.draw.choice(WORDS)
        return word, self.recased(word) + self.draw.choice(["", "\u200b", ".0" * word.isdigit()])

    def words(self, count, between, choices=WORDS):
        chosen = self.draw.sample(choices, count)
        return between[0].join(chosen), self.draw.choice(between).join(map(self.recased, chosen))

    def label(self):
        if self.task == "regression":
            return self.share()
        if len(self.labels) > 1:
            return self.draw.choice([("1", "Yes"), ("1", "TRUE"), ("1", "1.0"), ("0", "n"), ("0", "False")])
        return self.words(self.draw.randint(0, 3) if self.task == "multilabel" else 1, ";,|", self.classes)

    def file(self, rows):
        """The name and the bytes of a file that holds these rows."""
        draw, names = self.draw, [*map(self.recased, [*KINDS, *self.labels]), "remarks"]
        order = draw.sample(range(len(names)), len(names))
        table = [[[*row, "none"][place] for place in order] for row in [names[:-1], *rows]]
        if draw.random() < 0.2:
            objects = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
            text = draw.choice([json.dumps(objects, indent=1), "\n".join(map(json.dumps, objects))])
            return "mine.json", text.encode()
        padded = [[draw.choice(["{}", "{}", " {} "]).format(cell) for cell in row] for row in table]
        above, below = [["Your data"], []] * draw.randint(0, 1), [[]] * draw.randint(0, 2)
        style = {"delimiter": draw.choice(",;\t|"), "lineterminator": draw.choice(["\n", "\r\n"])}
        text = io.StringIO()
        csv.writer(text, **style, quoting=draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerows(
            above + padded + below
        )
        return "mine.csv", text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig"]))
