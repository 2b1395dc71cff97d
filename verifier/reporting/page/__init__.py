"""The person's page: a second implementation of docs/spec, which checks a receipt in a browser.

Its source is plain JavaScript modules. They are joined into one script, so their top-level names must differ.
"""

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from string import Template

SOURCE = Path(__file__).parent

_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile("^export ", re.MULTILINE)


@cache
def receipt_page() -> str:
    """The whole page. One release of poul always gives the same text, so two copies can be compared."""
    script = '"use strict";\n' + "".join(_modules(SOURCE / "view/main.js", set()))
    style = (SOURCE / "page.css").read_text("utf-8")
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; img-src data:; "
        "form-action 'none'; base-uri 'none'; require-trusted-types-for 'script'"
    )
    page = Template((SOURCE / "page.html").read_text("utf-8"))
    return page.substitute(policy=policy, style=style, script=script, version=version("poul"))


def _modules(path: Path, seen: set[Path]) -> Iterator[str]:
    """The module, after those that it imports."""
    if (path := path.resolve()) in seen:
        return
    seen.add(path)
    text = path.read_text("utf-8")
    for name in _IMPORT.findall(text):
        yield from _modules(path.parent / name, seen)
    yield f"\n// ==== {path.parent.name}/{path.name} ====\n{_EXPORT.sub('', _IMPORT.sub('', text))}"


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
