"""MkDocs hooks, which add the README, the API and the examples to the pages of docs/."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
_MODULES = ["", ".aws", ".testing", ".web", ".celery", ".sqlalchemy", ".django"]
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")
"""A link from a page to another part of the repository."""
_LANGUAGES = {".py": "python", ".go": "go", ".yaml": "yaml", ".csv": "", ".txt": "", ".md": ""}


def on_config(config):
    groups = re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", _readme(), re.MULTILINE)
    config.nav = [{"Suisha": "index.md"}]
    for title, table in groups:
        pages = re.findall(r"^\| \[(.*?)\]\((.*?)\)", table, re.MULTILINE)
        config.nav.append({title: [{name: page} for name, page in pages]})
    config.nav.append({"API": [{f"suisha{name}": f"api/suisha{name}.md"} for name in _MODULES]})
    config.nav.append({"Examples": [_page_of(path) for path in _shown()]})


def on_files(files, config):
    package = griffe.load("suisha", search_paths=[ROOT / "src"])
    pages = {"index.md": _readme()}
    for name in _MODULES:
        module = package[name[1:]] if name else package
        names = [each for each in module.exports if not module[each].is_module]
        entries = "".join(f"\n::: suisha{name}.{each}\n" for each in names)
        pages[f"api/suisha{name}.md"] = f"# suisha{name}\n\n{module.docstring.value}\n{entries}"
    pages |= {_page_of(path): _listing(path) for path in _shown()}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, **_):
    return _OUTSIDE.sub(lambda link: f"]({_page_of(link[1])})", markdown)


def _readme() -> str:
    return (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")


def _shown() -> list[str]:
    """Returns every example, and whatever else a page links to."""
    pages = [page.read_text("utf-8") for page in ROOT.glob("docs/*.md")]
    linked = {path for page in pages for path in _OUTSIDE.findall(page)}
    examples = {f"examples/{each.name}" for each in ROOT.glob("examples/[a-z]*")}
    return sorted(linked | examples)


def _page_of(path: str) -> str:
    return f"source/{re.sub(r'[/.]', '-', path)}.md"


def _listing(path: str) -> str:
    if path == "examples":
        others = [each for each in _shown() if each.startswith("examples/")]
        links = "".join(f"- [{each}]({Path(_page_of(each)).name})\n" for each in others)
        return f"# All examples\n\n{links}"
    parts = [f"# {path}\n"]
    for file in sorted([ROOT / path, *(ROOT / path).rglob("*")]):
        if file.suffix in _LANGUAGES and (text := file.read_text("utf-8")):
            fence = f'````{_LANGUAGES[file.suffix] or "text"} title="{file.relative_to(ROOT)}"'
            parts.append(f"{fence}\n{text}````\n")
    return "\n".join(parts)
