"""The chat example, with two pages in Chromium."""

import unittest

from chromium import Browser, Page
from examples.programs import Server, get_example_path, wait_until

MARKUP = "<b>bold</b> &amp; <script>document.title = 'ran'</script>"
UNICODE = "  Grüße, 世界 🙂"


def get_lines(page):
    return page.evaluate("[...document.querySelectorAll('[role=log] p')].map(p => p.innerText)")


def is_input_enabled(page):
    return page.evaluate("document.querySelector('input:enabled') !== null")


class ChatTest(unittest.TestCase):
    def test_two_pages_see_each_others_lines_as_text(self):
        server = Server(self, get_example_path("chat"), "--port", "0", "--threads", "2")
        browser = Browser(self)
        pages = [Page(browser, f"http://{server.address}/") for _ in range(2)]
        wait_until(lambda: all(map(is_input_enabled, pages)))

        expected_lines = []
        for sender, line in zip(pages, [MARKUP, UNICODE]):
            sender.submit_text(line)
            expected_lines.append(line)
            wait_until(lambda: all(len(get_lines(page)) == len(expected_lines) for page in pages))
        self.assertEqual([get_lines(page) for page in pages], [expected_lines, expected_lines])

        server.stop()
        wait_until(lambda: not any(map(is_input_enabled, pages)))
