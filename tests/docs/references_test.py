"""Checks that the identifiers and links in the pages exist."""

import os
import re
import unittest
from pathlib import Path

SOURCE = Path(os.environ["GYRE_SOURCE_DIR"])
NAME = re.compile(r"\b(?:gyre|GYRE)_[A-Za-z]\w*")


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings}


class References(unittest.TestCase):
    def test_the_table_of_names_has_only_names_from_the_headers(self):
        headers = "".join(path.read_text("utf-8") for path in SOURCE.glob("include/gyre/*.h"))
        named = set(NAME.findall(read_prose(SOURCE / "docs/names.md")))
        self.assertIn("gyre_loop", named)
        self.assertEqual(named - set(NAME.findall(headers)), set())

    def test_every_link_has_a_target(self):
        for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]:
            for file, anchor in re.findall(r"\]\(([^:)#]*)(?:#([^)]*))?\)", read_prose(page)):
                with self.subTest(f"{page.name}: {file}#{anchor}"):
                    target = page.parent / file if file else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, list_anchors(target))
