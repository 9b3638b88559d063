"""The code in the docs runs as written, but for shorter fits on fewer channels and groups."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import scipy.io

import csifeed as cf
from csifeed import cli
from csifeed.cell.drops import drop_users
from csifeed.models.factory import Recipe
from csifeed.schemes.shared import tuning
from csifeed.studies.running import cell_study, data, jobs
from csifeed.studies.running.cell_study import read_cell_study
from csifeed.studies.running.study_file import read_study, read_toml
from csifeed.studies.scoring import sampling
from csifeed.studies.scoring import score as scoring

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def quick(monkeypatch):
    fit, simulate, simulate_links = Recipe.fit, cf.simulate, cf.simulate_links

    def quick_fit(recipe, channels, validation, budget):
        return fit(recipe, channels[:300], validation, replace(budget, steps=1, deadline=None))

    def quick_simulate(preset, samples, *arguments, **options):
        return simulate(preset, min(samples, 1000), *arguments, **options)

    def quick_links(preset, samples, *arguments, **options):
        options |= {"array": "1x4x2", "subcarriers": 12}
        return simulate_links(preset, min(samples, 40), *arguments, **options)

    def quick_drops(drops, seed=0, **settings):
        small = {"users": 3, "periods": 12, "array": "1x4x2", "subcarriers": 12}
        return drop_users(min(drops, 2 + 8 * (drops > 99)), seed, **settings | small)

    def few_groups(blocks, users, groups, *rest):
        return sampling.draw_groups(blocks, users, 1, *rest)

    monkeypatch.setattr(scoring, "draw_groups", few_groups)
    monkeypatch.setattr(tuning.tuning_groups, "__defaults__", (10,))
    monkeypatch.setattr(Recipe, "fit", quick_fit)
    for module in (cf, cell_study):
        monkeypatch.setattr(module, "drop_users", quick_drops)
    for module in (cf, data):
        monkeypatch.setattr(module, "simulate", quick_simulate)
        monkeypatch.setattr(module, "simulate_links", quick_links)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda p: p.name)
@pytest.mark.slow
def test_a_page_runs_from_top_to_bottom(page, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scipy.io.savemat("site.mat", {"H": cf.simulate("umi", 400, array="1x32").h[..., 0].T.numpy()})
    names = {"__name__": __name__}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path(code.split()[1]).write_text(code)
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "csifeed" and cli.run(arguments) == 0, line
    assert not any(cf.Results.load(path).failures for path in Path().glob("*/results.json"))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_long_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text()
    for line in re.findall(r"(?:^    |`)csifeed ((?:run|simulate|reproduce) [^`\n]+)", text, re.M):
        cli.app.parse_args(shlex.split(line, comments=True), exit_on_error=False)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target


def test_the_bundled_studies_are_valid():
    for path in (*ROOT.glob("src/csifeed/studies/recipes/*.toml"), *ROOT.glob("benchmarks/*.toml")):
        if "cell" in read_toml(path):
            assert read_cell_study(path).schemes
            continue
        for study in (read_study(path), read_study(path, full=True)):
            assert jobs.plan(study, study.on_links(path.parent))
