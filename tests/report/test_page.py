"""The page in a real browser."""

import shutil

import pytest

import marglik as ml
from marglik.report import write_report
from tests.report import cases
from tests.results import made

PHONE, DESKTOP = 360, 1280
SMALLEST_TEXT_PX = 11
PLOT_TEXT_PX = 12

MEASURE = """() => {
    document.querySelectorAll("details").forEach(each => each.open = true);
    const images = [...document.images];
    const texts = [...document.querySelectorAll("main *")].filter(each => each.innerText);
    const clipped = [...document.querySelectorAll("h1, p, li, .ranking th, .ranking td")];
    return {
        overflow: document.documentElement.scrollWidth - window.innerWidth,
        clipped: clipped.filter(each => each.scrollWidth > each.clientWidth + 1).length,
        broken: images.filter(each => !each.naturalWidth).length,
        scale: Math.min(...images.map(each => each.width / each.naturalWidth)),
        smallest: Math.min(...texts.map(each => parseFloat(getComputedStyle(each).fontSize))),
        verdict: document.querySelector(".verdict").getBoundingClientRect().bottom,
    };
}"""


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if program is None:
        pytest.skip("no Chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.mark.parametrize(("make", "n_models"), [(cases.awkward, 1), (cases.fifty, 50)])
def test_the_page_reads_well_and_names_stay_text(make, n_models, browser, tmp_path):
    path = tmp_path / "report.html"
    write_report(make(), path)
    for width in (PHONE, DESKTOP):
        page = browser.new_page(viewport={"width": width, "height": 640}, offline=True)
        requests, complaints = [], []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.on("console", lambda message, seen=complaints: seen.append(message.text))
        page.goto(path.as_uri())
        found = page.evaluate(MEASURE)
        assert (found["overflow"], found["clipped"], found["broken"]) == (0, 0, 0)
        assert found["smallest"] >= SMALLEST_TEXT_PX
        assert found["scale"] * PLOT_TEXT_PX >= 8.5
        assert found["verdict"] < 640
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert not complaints
        assert page.locator("script").count() == 0
        assert (cases.SCRIPT if n_models == 1 else "No winner yet") in page.inner_text("h1")
        sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
        assert sections == ["answer", "why", "sensitivity", "models", "provenance"]
        assert page.locator(".runs tbody tr").count() == n_models
        if n_models > 1:
            assert page.locator(".ranking .name").all_inner_texts()[:5] == cases.NAMES
            assert page.inner_text(".verdict").startswith("Not trusted")
        page.close()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (made.cut_short, "No answer"),
        (made.null_result, "The evidence is exact"),
        (cases.bumps, "How many: peaks"),
        (lambda: ml.Comparison({"a": made.bare(0.0), "b": made.bare(0.0)}), "Too close to call"),
        (lambda: ml.Comparison({"a": made.cut_short(), "b": made.bare(0.0)}, [1, 0]), "No answer"),
    ],
)
def test_every_kind_of_outcome_makes_a_page(make, words, tmp_path):
    write_report(make(), tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text("utf-8")
