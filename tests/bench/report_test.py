"""The verdicts, tables and chart that bench/run derives from samples. The samples are invented."""

import json
import unittest
from xml.etree import ElementTree

from bench_fixture import (
    BENCH_RUN, SOURCE_DIRECTORY, TemporaryDirectoryTest, parse_table, run_command,
)
from runner import chart, markdown, peers, results, rows


def create_result(gyre_samples, target=None, peer_samples=None, name="row"):
    """By default, each sample of the peer is 100."""
    row = rows.Row(name, "", (peers.LIBEV,), target)
    peer_samples = peer_samples or [100] * len(gyre_samples or [])
    return results.Result(row, gyre_samples, {peers.LIBEV: peer_samples})


class VerdictTest(unittest.TestCase):
    def test_the_ratio_is_the_median_of_the_per_round_ratios(self):
        result = create_result([10, 20, 90, 80, 500], peer_samples=[100, 100, 300, 200, 1000])
        self.assertEqual(result.ratio, results.Quartiles(0.2, 0.3, 0.4))

    def test_a_difference_inside_the_interquartile_range_is_level(self):
        for median, target, expected in [
            (39, 0.5, "met"), (41, 0.5, "level"), (59, 0.5, "level"), (61, 0.5, "missed"),
            (89, None, "better"), (91, None, "level"), (109, None, "level"), (111, None, "worse"),
        ]:
            result = create_result([median + offset for offset in (-20, -5, 0, 5, 20)], target)
            self.assertEqual(result.verdict.value, expected, median)

    def test_a_timer_that_fires_early_misses_its_target(self):
        self.assertEqual(create_result([-1], target=1.1).verdict.value, "missed")

    def test_an_absolute_target_needs_no_peer(self):
        row = rows.find_row("echo_instructions")
        for count, expected in [(280, "met"), (281, "missed")]:
            self.assertEqual(results.Result(row, (count,)).verdict.value, expected)

    def test_websocket_rows_are_met_near_the_floor_or_at_half_of_netty(self):
        row = rows.find_row("ws_broadcast")
        for netty, floor, expected in [(150, 91, "met"), (200, 50, "met"), (199, 90, "missed")]:
            peer_samples = {**dict.fromkeys(row.peers, (netty,)), peers.FLOOR_EPOLL: (floor,)}
            result = results.Result(row, (100,), peer_samples)
            self.assertEqual(result.verdict.value, expected)
            self.assertEqual(result.ratio.median <= result.target_ratio, expected == "met")


class ResultFileTest(TemporaryDirectoryTest):
    def write_result_file(self, name, **gyre_samples):
        entries = {
            label: {
                "unit": "ns", "gyre": samples, "baseline": [], "peers": {"libev": [40]},
                "eliminated": {},
            }
            for label, samples in gyre_samples.items()
        }
        document = {"conditions": ["Measured here."], "peer_versions": ["libev 1"], "rows": entries}
        (self.root / name).write_text(json.dumps(document))
        return self.root / name

    def test_files_are_merged_in_the_order_of_the_rows(self):
        first = self.write_result_file("a", line=[5], timer_fire=[30], deleted_row=[1])
        second = self.write_result_file("b", timer_reset=[10])
        result = run_command(*BENCH_RUN, "--from", first, second)
        self.assertEqual(result.returncode, 1)
        self.assertIn("skipping deleted_row", result.stderr)
        self.assertEqual(
            [(row["Row"], row["Verdict"]) for row in parse_table(result.stdout)],
            [("timer_reset", "met"), ("timer_fire", "missed"), ("line", "not measured")],
        )

    def test_a_second_file_cannot_replace_a_row(self):
        paths = [self.write_result_file(name, timer_reset=[30]) for name in "ab"]
        result = run_command(*BENCH_RUN, "--from", *paths)
        self.assertEqual(result.returncode, 2)
        self.assertIn(f"timer_reset is in both {paths[0]} and {paths[1]}", result.stderr)

    def test_rows_can_be_selected(self):
        path = self.write_result_file("a", timer_fire=[30], timer_reset=[9])
        result = run_command(*BENCH_RUN, "timer_reset", "--from", path)
        self.assertEqual(result.returncode, 0)
        self.assertEqual([row["Row"] for row in parse_table(result.stdout)], ["timer_reset"])

    def test_the_error_for_an_invalid_file_names_the_file(self):
        path = self.root / "invalid"
        with_invalid_samples = [
            self.write_result_file("invalid", timer_fire=samples).read_text()
            for samples in (["x"], [1e999], 5, [1, 2])
        ]
        for text in ("{", "[]", "{}", *with_invalid_samples):
            path.write_text(text)
            result = run_command(*BENCH_RUN, "--from", path)
            self.assertEqual(result.returncode, 2, text)
            self.assertIn(f"{path} is not a result file", result.stderr)
        self.assertIn("cannot read", run_command(*BENCH_RUN, "--from", self.root / "absent").stderr)

    def test_update_docs_replaces_only_the_text_between_the_markers(self):
        page = self.root / "performance.md"
        original = (SOURCE_DIRECTORY / "docs" / "performance.md").read_text()
        page.write_text(original)
        path = self.write_result_file("a", timer_fire=[30], **{"timer_fire=10": [1]})
        run_command(*BENCH_RUN, "--from", path, "--update-docs", self.root)
        before, _, rest = page.read_text().partition(markdown.BEGIN_MARKER)
        generated, _, after = rest.partition(markdown.END_MARKER)
        self.assertTrue(original.startswith(before + markdown.BEGIN_MARKER))
        self.assertTrue(original.endswith(markdown.END_MARKER + after))
        self.assertIn("Measured here. The peers are libev 1.", generated)
        self.assertEqual(
            [(row["Row"], row["Verdict"]) for row in parse_table(generated)],
            [("`timer_fire`", "**missed**")],
        )
        self.assertIn(">timer_fire<", (self.root / "performance.svg").read_text())

    def test_update_docs_does_not_change_a_page_without_markers(self):
        page = self.root / "performance.md"
        page.write_text("# Performance\n")
        path = self.write_result_file("a", timer_fire=[10])
        result = run_command(*BENCH_RUN, "--from", path, "--update-docs", self.root)
        self.assertEqual((result.returncode, page.read_text()), (2, "# Performance\n"))


class ChartTest(unittest.TestCase):
    def draw_chart(self, *chart_results):
        """Returns the content of each text element."""
        self.svg = ElementTree.fromstring(chart.draw_chart({"a & b": chart_results}))
        return [element.text for element in self.svg.findall("{*}text")]

    def get_last_element(self, tag, style):
        return self.svg.findall(f"{{*}}{tag}[@class='{style}']")[-1]

    def test_names_are_escaped(self):
        result = create_result([50], name='<script>"a|b"&')
        self.assertLessEqual({result.row.name, "a & b"}, set(self.draw_chart(result)))
        self.assertIn(r"a\|b", markdown.format_page_table([result]))

    def test_a_bar_that_equals_its_target_ends_at_the_target_mark(self):
        self.draw_chart(create_result([30], target=0.3))
        bar_x = self.get_last_element("rect", "met").get("x")
        self.assertRegex(self.get_last_element("path", "mark").get("d"), rf"^M{bar_x} \d+V")

    def test_each_row_shows_its_verdict_as_text(self):
        for expected, result in [
            ("missed", create_result([60], target=0.5)),
            ("worse", create_result([150])),
            ("failed", create_result(None)),
            ("met", create_result([102], target=1.1)),
            ("level", create_result([100])),
        ]:
            self.assertEqual(self.draw_chart(result)[-1], expected)

    def test_extreme_ratios_stay_inside_the_image(self):
        self.draw_chart(*(create_result([sample]) for sample in (1e-9, 1e12, -5)))
        for bar in self.svg.findall("{*}rect[@x]"):
            left_x, width = float(bar.get("x")), float(bar.get("width"))
            self.assertTrue(0 < left_x < left_x + width < float(self.svg.get("width")), bar.attrib)
