"""The source and the manual, against what the manual says of them."""

import re

from program import ROOT


def test_a_folder_includes_only_lower_floors():
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    floors = {"chaski": 0} | {folder: int(floor) for floor, folder in rows}
    homes = {path.name: path for path in (ROOT / "src").iterdir() if path.is_dir()}
    homes["chaski"] = ROOT / "include/chaski"
    assert homes.keys() == floors.keys()
    wrong = [
        (path, included)
        for folder, home in homes.items()
        for path in home.rglob("*.*")
        for included in re.findall(r'^#include "([\w.]+)/', path.read_text(), re.M)
        if included != folder and floors.get(included, 99) >= floors[folder]
    ]
    assert wrong == []


def test_a_back_end_knows_no_model():
    knowing = [
        path
        for path in (ROOT / "src/backend").rglob("*.*")
        if re.search(r'\bModelSpec\b|\bModel\b|\bmodel::|"model/', path.read_text())
    ]
    assert knowing == []


def test_no_folder_is_a_heap():
    folders = [
        path for top in ("src", "tests") for path in (ROOT / top).rglob("*") if path.is_dir()
    ]
    counts = {path: sum(entry.is_file() for entry in path.iterdir()) for path in folders}
    assert {path: n for path, n in counts.items() if n > 25 and path.name != "__pycache__"} == {}


def test_the_manuals_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert anchor in anchors(target) if anchor else target.is_file(), (page, file, anchor)
