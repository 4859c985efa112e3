import inspect
import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tumorscope.cli.app import app

COMMANDS = get_command(app).commands


def get_help(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--help"], terminal_width=78)
    assert result.exit_code == 0
    return result.output


def remove_whitespace(text):
    return "".join(text.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_list_shows_the_whole_summary(name):
    summary = inspect.cleandoc(COMMANDS[name].help).partition("\n\n")[0]
    assert remove_whitespace(name + summary) in remove_whitespace(get_help())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_every_parameter_and_no_python_type(name):
    text = get_help(name)
    assert not re.search(r"<(list|str|int|float|path)\b|[{}]|\.{4}", text.replace("\n", " "), re.I)
    for parameter in COMMANDS[name].params:
        assert remove_whitespace(parameter.help or "") in remove_whitespace(text)


def test_the_usage_line_names_repeated_arguments():
    assert "predict [OPTIONS] INPUT...\n" in get_help("predict")
