from hypothesis import given
from hypothesis import strategies as st

from tumorscope.utils.progress import escape_control_characters, log


@given(st.text())
def test_escaped_text_is_one_printable_line(text):
    escaped = escape_control_characters(text)
    assert escaped.isprintable() and len(escaped.splitlines()) <= 1


def test_a_log_record_is_one_line(capsys):
    log.warning("Müller.png\nb.png: no tumor found\x1b[2K")
    assert capsys.readouterr().err == "Müller.png\\nb.png: no tumor found\\x1b[2K\n"
