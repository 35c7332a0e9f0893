"""MkDocs hooks that add the README and the other files from outside `docs/` to the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    examples = [path.relative_to(ROOT).as_posix() for path in (ROOT / "examples").glob("*.*")]
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", *examples):
        files.append(File.generated(config, name.replace("README", "index"), abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown, **_):
    """Drop the folders from links, since the site has all its pages in one."""
    return re.sub(r"\]\((\.\./|docs/)", "](", markdown).replace("](README.md", "](index.md")
