import re
import shlex
from pathlib import Path

from helpers import run_cli

from tumorscope.datasets.manifest import read_manifest
from tumorscope.recipes.loading import KEYS, load_recipe

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name):
    return re.findall(r"```(\w+)\n(.*?)```", page(name), re.DOTALL)


def test_the_tour_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, code in blocks("getting-started.md"):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            result = run_cli(*shlex.split(line)[1:])
            assert result.returncode == 0, result.stderr
    assert (tmp_path / "findings/findings.csv").exists()


def test_the_example_recipe_and_manifest_load(tmp_path):
    (recipe := tmp_path / "a.toml").write_text(blocks("recipes.md")[0][1])
    (manifest := tmp_path / "a.csv").write_text(blocks("data.md")[0][1])
    assert load_recipe(recipe).network.kind == "classifier"
    assert [row.patient for row in read_manifest(manifest).rows] == ["007", "012", "NA"]


def test_every_recipe_key_is_documented():
    assert [key for key in KEYS if f"`{key}`" not in page("recipes.md")] == []


def test_links_lead_somewhere():
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", file.read_text(encoding="utf-8")):
            assert (file.parent / target).exists(), f"{file.name}: {target}"
