"""The HTML reports, as Chromium draws them."""

import shutil

import pytest
from program import run, run_json

DRAWN = """canvases => canvases.map(canvas => Chart.getChart(canvas)).map(({data}) => ({
  labels: data.labels, series: Object.fromEntries(data.datasets.map(set => [set.label, set.data]))
}))"""


def plots_in(page, report):
    """What each plot shows. The report must load nothing, and fit a phone."""
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url != report.as_uri() and problems.append(request))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(report.as_uri())
    plots = page.locator("canvas").evaluate_all(DRAWN)
    assert (problems, page.evaluate("document.documentElement.scrollWidth")) == ([], 360)
    return plots


def test_a_plans_plots_show_its_figures(page, tmp_path):
    flags = ("-m", "llama3.1-8b", "--device", "l40s", "--request-rate", 5, "--max-tpot-ms", 40)
    (plan,) = run_json("plan", "serve", *flags, "--report", tmp_path / "plan.html")
    memory, latency = plots_in(page, tmp_path / "plan.html")
    drawn = [gib for (gib,) in memory["series"].values()]
    assert drawn == pytest.approx([size / 2**30 for size in plan["bytes_per_card"].values()])
    assert {point["y"] for point in latency["series"]["limit"]} == {40}
    assert len(latency["series"]["l40s"]) > 3


def test_a_name_in_a_plot_stays_text(page, example_files, tmp_path):
    name = "\"'><img src=seen onerror=document.title=1><!--<script>é"
    shutil.copytree(example_files / "MODEL", tmp_path / name)
    flags = ("-m", f"{name},llama3.1-8b", "--device", "l40s", "--report", "plan.html")
    run("plan", "serve", *flags, cwd=tmp_path)
    memory, *_ = plots_in(page, tmp_path / "plan.html")
    assert (memory["labels"][0][0], page.title()) == (name, "Capacity plan")


def test_a_load_test_plots_each_trial(page, example_files, tmp_path):
    flags = ("--scenario", "server", "--request-rate", "50,90", "--num-prompts", 4)
    flags += ("--input-len", 4, "--output-len", 4, "--report", tmp_path / "load.html")
    run("bench", example_files / "MODEL", *flags)
    plots = plots_in(page, tmp_path / "load.html")
    assert [len(plot["series"]["p99"]) for plot in plots] == [2, 2]
