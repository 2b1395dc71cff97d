import re

import click
import pytest

from poul.cli import COMMANDS, main
from poul.learners.settings import SHARED
from poul.learners.table import BESIDE_SETTINGS, families
from tests.manual.pages import MANUAL
from tests.places import ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "fixtures/README.md", *sorted(DOCS.rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def links(page):
    """The file and the anchor of each link that stays inside the project."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [target for target, _ in links(page) if not target.exists()] == []
    assert [
        (target, anchor) for target, anchor in links(page) if anchor and anchor not in anchors(target)
    ] == []


def shown_commands(path):
    """In code blocks, in the text, and in the messages of a module. Each comes as its words."""
    text = path.read_text("utf-8").replace("\\\n", " ").partition("\n## 0.2\n")[0]
    text = re.sub(r'"\n +f?"', "", text)
    return [found.split() for found in re.findall(r"(?:^|^\$ |`)poul ([a-z][^`#|\n]*)", text, re.MULTILINE)]


def options_of(command):
    flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    names = command.list_commands(None) if isinstance(command, click.Group) else ()
    return flags.union(["--help"], *(options_of(command.get_command(None, name)) for name in names))


def test_every_command_that_a_page_or_a_message_names_exists_with_those_options():
    sources = [path for package in ("poul", "verifier") for path in (ROOT / package).rglob("*.py")]
    known, wrong = {name: options_of(main.get_command(None, name)) for name in COMMANDS}, []
    for path in [*PAGES, *sources]:
        for name, *words in shown_commands(path):
            if name in known:
                wrong += [(path.name, name, w) for w in words if w[:2] == "--" and w not in known[name]]
            elif f"`poul {name}" in path.read_text("utf-8"):
                wrong.append((path.name, name))
    assert wrong == []


def test_every_option_that_the_manual_names_by_itself_exists():
    named = {flag for page in MANUAL for flag in re.findall(r"`(--[a-z][a-z0-9-]*)", prose(page))}
    assert named - options_of(main) <= {"--env-manager"}  # MLflow's


def test_every_command_and_setting_is_listed():
    commands = (DOCS / "reference.md").read_text("utf-8")
    settings = (DOCS / "spec/settings.md").read_text("utf-8")
    assert [name for name in COMMANDS if not re.search(f"`{name}[ `]", commands)] == []
    own = [name for family in families().values() for name in family.settings]
    assert [name for name in [*BESIDE_SETTINGS, *SHARED, *own] if f"`{name}`" not in settings] == []


def test_every_page_is_listed_in_the_readme_or_its_folders_index():
    indexes = [README, *DOCS.rglob("README.md")]
    listed = {target for index in indexes for target, _ in links(index)}
    assert [page for page in DOCS.rglob("*.md") if page not in listed] == []
