"""The explorer, in headless Chromium."""

import re
import shutil

import pytest
from networks import load_network
from support.pictures import needs_dot, save_with_missing_operators, small_net

import minigraph as mx

S = mx.sym
pytestmark = needs_dot
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
BOXES = ".part:not(.open) > .box"
# How many pairs of boxes overlap, and how many edges run through a box.
COLLISIONS = """boxes => {
  const places = boxes.map(box => box.getBoundingClientRect());
  const holds = (a, {x, y}) => a.left < x && x < a.right && a.top + 1 < y && y < a.bottom - 1;
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const points = [...document.querySelectorAll('.edge')].flatMap(edge => [0.2, 0.5, 0.8]
    .map(share => edge.getPointAtLength(share * edge.getTotalLength()))
    .map(point => point.matrixTransform(edge.getScreenCTM())));
  return [places.filter((a, at) => places.slice(0, at).some(b => meet(a, b))).length,
          points.filter(point => places.some(place => holds(place, point))).length];
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must raise no error and ask for nothing but itself."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    address = (tmp_path / "page.html").as_uri()
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == address or faults.append(request.url))

    def opened(document):
        mx.viz.Html(document).save(tmp_path / "page.html")
        page.goto(address, timeout=60_000)
        return page

    yield opened
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def resnet():
    executor = load_network("resnet-50").simple_bind(mx.cpu(), data=(2, 3, 32, 32))
    return mx.viz.explore(executor), executor.memory_plan


def names(page, kind=""):
    return page.locator(f".part{kind}:not(.open) > .name").all_text_contents()


def box(page, name):
    return page.locator(".part").filter(has=page.locator(f":scope > .name:text-is('{name}')"))


def panel(page):
    return " ".join(page.inner_text("#panel").split())


def go_to(page, text):
    page.fill("#search", text)
    page.keyboard.press("Enter")


def test_blocks_fold_and_unfold_without_collisions(show, resnet):
    page = show(resnet[0])
    folded = names(page)
    assert len(folded) <= 40 and "convolution1" not in folded
    page.click("#fit")
    box(page, "convolution1 … _plus0").locator("> .toggle").click()
    assert "convolution1" in names(page)
    box(page, "convolution1 … _plus0").locator("> .toggle").click()
    assert names(page) == folded
    page.click("#unfold")
    assert sum(name.startswith("convolution") for name in names(page)) == 53
    assert page.eval_on_selector_all(BOXES, COLLISIONS) == [0, 0]
    page.click("#fold")
    assert len(names(page)) < len(folded)


def test_search_opens_the_blocks_around_a_node_and_shows_its_details(show, resnet):
    page = show(resnet[0])
    page.fill("#search", "pooling")
    assert "2 found" in panel(page) and names(page, ".found") == ["pooling0", "pooling1"]
    go_to(page, "convolution29")
    assert names(page, ".chosen") == ["convolution29"]
    place = box(page, "convolution29").bounding_box()
    assert 0 < place["y"] < page.locator("#graph").bounding_box()["height"]
    facts = "Parameters 589,824", f"forward {2 * 589_824 * 2 * 2 * 2:,}", "kernel (3, 3)"
    assert all(fact in panel(page) for fact in (*facts, "float32 2x256x2x2", "256x256x3x3"))


def test_the_graph_the_timeline_and_the_profile_are_linked(show, resnet):
    page, plan = show(resnet[0]), resnet[1]
    chart, picture = page.locator("#chart"), "canvas => canvas.toDataURL()"
    plain = chart.evaluate(picture)
    box(page, "convolution0").click()
    assert chart.evaluate(picture) != plain
    first = next(at for at, step in enumerate(plan.steps) if "convolution0" in step.nodes)
    page.click(f"#panel a:text-is('{first}: {plan.steps[first].kernel}')")
    page.keyboard.press("ArrowRight")
    assert panel(page).startswith(f"Step {first + 1}: ")

    chart.click(position={"x": 250, "y": 100})
    at = int(re.match(r"Step (\d+): ", panel(page))[1])
    assert 0.15 < at / len(plan.steps) < 0.3
    assert sorted(names(page, ".chosen")) == sorted(plan.steps[at].nodes)
    assert f"Kernel {plan.steps[at].kernel} " in panel(page) and "GB/s" in panel(page)
    assert f"in {len(plan.alive_at(at))} values" in panel(page)
    page.click("#peak")
    assert panel(page).startswith(f"Step {plan.peak_step}: ")
    page.select_option("#colour", "time")
    assert re.search(r"\d .?s, [\d.]+%", box(page, "pooling0").text_content())


def test_the_timeline_zooms_in_on_steps_and_on_offsets(show, resnet):
    page = show(resnet[0])
    page.hover("#chart", position={"x": 250, "y": 100})
    page.mouse.wheel(0, -600)
    page.wait_for_function("() => span.from > 0 && span.to < run.steps.length / 2")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -600)
    page.wait_for_function("() => offsets.from > 0 && offsets.to < run.arena / 2")
    page.click("#whole")
    assert page.evaluate("[span.to, offsets.to]") == [len(resnet[1].steps), resnet[1].arena_size]


def test_a_step_says_whether_it_runs_in_place_and_why_not(show):
    net = S.transpose(S.relu(S.transpose(S.exp(S.Variable("x"), name="first")), name="second"))
    page = show(mx.viz.explore(net.simple_bind(mx.cpu(), "null", x=(8, 4)), profile=False))
    page.click("#next")
    assert "No, as its input 'x' is a bound array." in panel(page) and "Time" not in panel(page)
    page.click("#next", click_count=2)
    assert "Yes: second_output overwrites transpose0_output." in panel(page)


def test_the_graph_pans_and_zooms(show):
    page = show(mx.viz.explore(small_net()))
    before = box(page, "conv").bounding_box()
    page.mouse.move(100, 300)
    page.mouse.down()
    page.mouse.move(160, 340)
    page.mouse.up()
    moved = box(page, "conv").bounding_box()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((60, 40), abs=0.1)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.wait_for_function("() => view.scale > 1")
    assert box(page, "conv").bounding_box()["width"] > 1.2 * before["width"]


def test_missing_operators_are_marked(show, tmp_path):
    page = show(
        mx.viz.explore(save_with_missing_operators(tmp_path / "net.json"), {"data": (2, 3)})
    )
    assert names(page, ".missing") == ["boxes", "mine"] and "at least 56" in panel(page)
    box(page, "boxes").click()
    assert "minigraph lacks this operator" in panel(page) and "ratios (0.5, 1)" in panel(page)


def test_names_stay_text_in_a_notebook(show):
    name = '<!--<script></script><b id="made">$model \' &amp; 层</b>'
    with mx.AttrScope(note=name):
        net = S.transpose(S.relu(S.Variable("x"), name=name))
    document = mx.viz.explore(net.simple_bind(mx.cpu(), "null", x=(8, 4)), title=name)
    frame = show(f'<meta charset="utf-8">{document._repr_html_()}').frames[1]
    assert name in names(frame) and frame.text_content("#overview") == name
    frame.click("#next")
    frame.click("#panel tr a")
    assert frame.text_content("h2") == name and f"__note__ {name}" in panel(frame)
    assert frame.locator("#made").count() == 0 and len(repr(document)) < 100


def test_an_executor_takes_no_shapes():
    with pytest.raises(ValueError, match="has its shapes"):
        mx.viz.explore(S.Variable("x").simple_bind(mx.cpu(), "null", x=(1,)), {"x": (2,)})
