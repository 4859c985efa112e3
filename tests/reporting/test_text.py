import html
from xml.etree import ElementTree

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tumorscope.cli.printing import print_lines
from tumorscope.metrics.curves import RocCurve
from tumorscope.reporting import figures
from tumorscope.reporting.text import escape_markdown, format_estimate


@given(st.text("ab1 _*`[]()<>!&#|~\\:/;-"))
def test_markdown_shows_a_label_literally(label):
    rendered = MarkdownIt().enable("strikethrough").render(escape_markdown(f"In {label}."))
    assert rendered.count("<") == 2 and html.unescape(rendered) == f"<p>In {label}.</p>\n"


def test_a_newline_starts_no_markdown_block_and_no_terminal_line(capsys):
    assert "\n" not in escape_markdown("a\n\n# Heading")
    print_lines("a.png\nAccuracy: 100%\r\x1b[2K\u2028")
    assert capsys.readouterr().out == "a.png\\nAccuracy: 100%\\r\\x1b[2K\\u2028\n"


def test_figures_are_valid_xml_with_their_labels_as_text():
    labels = ["<script>&", "_a\x1b\x00 --> $b$"]
    rates = np.array([0.0, 1.0])
    for svg in (
        figures.plot_confusion_matrix(np.ones((2, 3), int), labels),
        figures.plot_roc_curves([RocCurve(label, rates, rates, rates) for label in labels]),
        figures.plot_size_against_accuracy([(label, 1e6, 0.5) for label in labels]),
    ):
        texts = set(ElementTree.fromstring(svg).itertext())
        assert {"<script>&", "_a\\x1b\\x00 --> $b$"} <= texts


def test_an_interval_is_rounded_outward_or_left_out():
    estimate = {"value": 1.0, "low": 0.99996, "high": 1.0}
    assert format_estimate(estimate) == "100.0% (95% interval 99.9% to 100.0%)"
    assert format_estimate({"value": 0.25, "low": None, "high": None}) == "25.0%"
