"""Runs the examples in the documentation.

In each page, in order and in one directory: a block titled with a file name is written to that file, the
`evalpipe` lines of an `sh` block are run (`# exit 4` gives the code), and a `python` block is executed.
"""

import os
import re
import shlex
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from eval_pipeline.cli.main_group import evalpipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = ROOT / "docs" / "commands.md"


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def run_line(project, line):
    arguments = shlex.split(line, comments=True)
    exit_code_match = re.search(r"# exit (\d)", line)
    redirected = arguments[-2] == ">"
    result = project.cli(
        *arguments[1 : -2 if redirected else None], code=int(exit_code_match[1]) if exit_code_match else 0
    )
    if redirected:
        (project.directory / arguments[-1]).write_bytes(result.data)


def examples(page):
    fences = [token for token in tokens(page) if token.type == "fence"]
    return [
        fence
        for fence in fences
        if "title=" in fence.info
        or fence.info == "python"
        or (fence.info == "sh" and "\nevalpipe " in f"\n{fence.content}")
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_documented_examples_exit_with_expected_codes(project, page):
    namespace = {"__name__": "__main__"}
    for block in examples(page):
        if title := re.search(r'title="(.+?)"', block.info):
            project.write(title[1], block.content)
        elif block.info == "python":
            exec(compile(block.content, page.name, "exec"), namespace)
        else:
            for line in block.content.replace("\\\n", " ").splitlines():
                if line.startswith("evalpipe "):
                    run_line(project, line)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    urls = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [link for link in urls if link and "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


def help_sections(command, parent=None):
    context = click.Context(command, parent, command.name, terminal_width=100, help_option_names=[])
    if isinstance(command, click.Group):
        for child in command.commands.values():
            yield from help_sections(child, context)
    else:
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"


def test_the_command_reference_is_current():
    """After changing a command, run this with EVALPIPE_WRITE_DOCS=1."""
    text = "\n".join([REFERENCE.read_text().partition("\n## evalpipe ")[0], *help_sections(evalpipe)])
    if os.environ.get("EVALPIPE_WRITE_DOCS"):
        REFERENCE.write_text(text)
    assert REFERENCE.read_text() == text
