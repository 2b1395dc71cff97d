"""What the first pass learns about a column of texts. It is only reported, and never sealed."""

from collections.abc import Iterator

from poul.data.options import Options
from poul.data.sources.base import Cells, Grid, Places
from poul.data.tables.profile import Profile
from poul.data.texts.padding import cut_warning
from poul.data.texts.tokenizer import Tokenizer, refuse_cutting, tidy_text
from poul.data.words import shown
from poul.protocol.errors import InputError

MESSAGE_LISTS = ("[{'role'", "[{'content'", "[{'from'")  # as a nested cell of a JSON or Parquet file reads


class TextProfile(Profile):
    def __init__(self, name: str, tokenizer: Tokenizer, options: Options) -> None:
        super().__init__(name, "text", options, frozenset(), 1)
        self.tokenizer = tokenizer
        self._cut = self._longest = 0
        self._first: dict[str, int] = {}  # the line of the first text that is cut, empty or a list

    def add(self, lines: Places, cells: Cells) -> None:
        texts = list(cells)
        for line, text, (_, needed) in zip(lines.tolist(), texts, self.tokenizer.encode(texts), strict=True):
            self._longest = max(self._longest, needed)
            if needed > self.tokenizer.length:
                self._cut += 1
                self._first.setdefault("cut", line)
            if not tidy_text(text):
                self._first.setdefault("empty", line)
            if text.startswith(MESSAGE_LISTS):
                self._first.setdefault("list", line)

    @property
    def longest_cut(self) -> int:
        return self._longest if self._cut else 0

    def check(self, grid: Grid) -> None:
        """For records to learn from."""
        refuse_cutting(self._longest, self.tokenizer.length, self.tokenizer.limit, "--max-length ")
        if "empty" in self._first:
            raise InputError(
                f"{grid.place(self._first['empty'])}: the text in column {shown(self.name)} is empty. "
                "Fill it in, or delete the row"
            )

    def warnings(self, grid: Grid, *, sealed: bool) -> Iterator[str]:
        if self._cut:
            remedy = "The run has sealed that length." if sealed else "Raise --max-length to keep more."
            cut = cut_warning(self._cut, self._longest, self.tokenizer.length)
            yield f"{cut} The first is at {grid.place(self._first['cut'])}. {remedy}"
        if "list" in self._first:
            yield (
                f"{grid.place(self._first['list'])} holds a list of messages, which is read with its "
                "brackets and quotes. Write each conversation as one text, with the model's chat template."
            )
