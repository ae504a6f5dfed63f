"""Runs tools/build-docs on a small header. `make lint` runs it on the public headers."""

import html
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

TOOL = Path(os.environ["GYRE_SOURCE_DIR"], "tools/build-docs")
HEADER = r"""/** @file
 * Widgets. Link with gyre::widget, and send <b> %d \x41 or "<i>".
 *
 * | Text | Means |
 * |---|---|
 * | `a%b` | last | */

typedef struct gyre_widget_options {
    int size; /**< In bytes. */

    /* These are
     * borrowed. */

    const char *name;
} gyre_widget_options;

/** ABI shim. */
GYRE_API int gyre_widget_new_sized(const gyre_widget_options *options, int size);

/** Allocates gyre_widget_options.size, for gyre_widget_stop. */
static inline int gyre_widget_new(const gyre_widget_options *options) {
    return gyre_widget_new_sized(options, sizeof *options);
}

/** Both are loop
 * only. */
GYRE_API void gyre_widget_start(int first,
                               int second);
GYRE_API void gyre_widget_stop(void);

GYRE_API void gyre_widget_other(void);
"""


class BuildDocsTest(unittest.TestCase):
    def build_docs(self, text):
        directory = tempfile.TemporaryDirectory(prefix="gyre docs ")
        self.addCleanup(directory.cleanup)
        self.root = Path(directory.name)
        self.header = self.root / "gyre/widget.h"
        self.header.parent.mkdir()
        self.header.write_text(text)
        env = {**os.environ, "GYRE_BUILD_DIR": directory.name}
        command = [TOOL, "--include", self.root]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def test_a_header_page_has_its_comments_and_links(self):
        result = self.build_docs(HEADER)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        files = (path for path in self.root.rglob("*") if path.suffix in (".html", ".js"))
        pages = {path.name: path.read_text() for path in files}
        self.assertEqual([name for name in pages if re.search("_sized|ABI shim", pages[name])], [])
        self.assertIn("group__widget__h.html", pages["index.html"])

        page = pages["group__widget__h.html"]
        self.assertRegex(page, r"for <a [^>]*>gyre_widget_stop</a>")
        text = html.unescape(re.sub("<[^>]*>", "", page))
        self.assertIn(r'Link with gyre::widget, and send <b> %d \x41 or "<i>".', text)
        self.assertIn("These are borrowed.", text)
        self.assertRegex(page, r"<td[^>]*><code>a%b</code> *</td>\s*<td[^>]*>last *</td>")
        details = text.split("Function Documentation")[1].split("◆")[1:]
        self.assertEqual(["Both are loop only." in item for item in details], [0, 1, 1, 0])

    def test_an_undefined_reference_or_parameter_fails_with_its_location(self):
        line = HEADER.count("\n") + 1
        for comment, expected_name in [
            ("See gyre_widget_missing.", "gyre_widget_missing"),
            ("Returns GYRE_EMISSING.", "GYRE_EMISSING"),
            ("See gyre_widget_options.missing.", "gyre_widget_options.missing"),
            ("See gyre/missing.h.", "missing_h"),
            ("@param missing A number.", "missing"),
        ]:
            with self.subTest(comment):
                text = f"{HEADER}/** {comment} */\nGYRE_API void gyre_last(int a);\n"
                result = self.build_docs(text)
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stderr, f"{self.header}:{line}: .*'{expected_name}'")
