import base64
import contextlib
import io
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from playwright.sync_api import expect
from support import command, this_line

import eagerdbg
from eagerdbg.analysis import layers, pipelines
from eagerdbg.views import notebook, pictures, summary
from eagerdbg.views.report import op_table

AMBER = re.compile(r"rgb\((138, 90, 0|240, 189, 90)\)")
HOSTILE = "</script><img src=x onerror=alert(1)>'\"{{7*7}}\u202e"


def standardize(image):
    return (image - tf.reduce_mean(image)) / tf.math.reduce_std(image)


BAD_LINE = this_line() - 3


@pytest.fixture(scope="module")
def nan_run(tmp_path_factory):
    """Four steps of two images. Image 5 is blank."""
    images = np.random.default_rng(0).uniform(size=(8, 6, 6, 3)).astype("float32")
    images[5] = 0.5
    with eagerdbg.debug_mode(), eagerdbg.record(tmp_path_factory.mktemp("nan"), "full") as run:
        body = [keras.Input((6, 6, 3)), keras.layers.Flatten(), keras.layers.Dense(1, name="dense")]
        model = keras.Sequential(body, name="model")
        model.compile("sgd", "mse")
        dataset = tf.data.Dataset.from_tensor_slices(images).map(standardize).map(lambda x: (x, 1.0)).batch(2)
        model.fit(dataset, shuffle=False, verbose=0)
    return run.path


def written(trace="eagerdbg_dumps", *flags):
    assert command("report", trace, "-o", "report.html", *flags).status == 0
    return Path("report.html").read_text()


def data_of(html):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', html, re.DOTALL)[1])


@pytest.fixture
def opened(browser):
    """Opens the report of a trace. The page may log nothing, ask nothing and fetch nothing."""
    events = []

    def open_report(trace="eagerdbg_dumps", *flags, **options):
        written(trace, *flags)
        page = stack.enter_context(browser.new_context(offline=True, **options)).new_page()
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or events.append(request))
        page.goto(Path("report.html").absolute().as_uri())
        return page

    with contextlib.ExitStack() as stack:
        yield open_report
    assert not events


def test_it_opens_on_the_answer_and_clicks_lead_to_an_op_and_its_input(opened, nan_run):
    page = opened(nan_run)
    finding, panel = page.locator("#finding"), page.locator("#op")
    expect(finding.locator("h1")).to_contain_text("standardize/RealDiv_1 made NaN in step 2")
    expect(finding.locator(".line.marked")).to_contain_text(f"{BAD_LINE}    return (image - tf.reduce_mean(image))")
    for part in (".line.marked", "dd .bad", ".box.origin"):
        expect(finding.locator(part)).to_be_in_viewport()
    expect(finding.locator("dd .bad")).to_contain_text("row 5 of from_tensor_slices")

    finding.locator(".box.damage").click()
    expect(panel.locator("h3")).to_contain_text("Assign")
    finding.locator(".box.origin").click()
    expect(panel.locator("h3")).to_have_text("standardize/RealDiv_1")
    expect(panel).to_be_in_viewport()
    expect(panel).to_contain_text("108 NaN")
    expect(panel).to_contain_text("in standardize")
    panel.locator(".tensor a").first.click()
    expect(panel.locator("h3")).to_have_text("standardize/Sub_2")
    panel.locator(".tensor figure img").first.evaluate("image => image.decode()")
    panel.locator(".consumer a").click()
    expect(panel.locator("h3")).to_have_text("standardize/RealDiv_1")
    page.go_back()
    expect(panel.locator("h3")).to_have_text("standardize/Sub_2")


def test_the_map_the_search_and_the_source_lead_to_ops(opened, nan_run):
    page = opened(nan_run)
    layer, rows = page.locator('tr[data-layer="model/dense"]'), page.locator("#rows tr")
    expect(layer.locator(".strip svg")).to_have_attribute("aria-label", "backward: nan in step 2-3")
    expect(layer.locator(".curve polyline")).to_have_count(2)
    layer.locator("rect.nan").first.click(position={"x": 3, "y": 3})
    expect(page.locator("#search")).to_have_value('layer:"model/dense" step:2')
    assert set(rows.locator("td:first-child").all_inner_texts()) == {"2"}
    page.locator("#search").fill("realdiv standardize")
    expect(rows).to_have_count(8)
    page.locator("#only-bad").check()
    expect(rows).to_have_count(1)
    expect(page.locator("#pipeline .box.origin")).to_contain_text(re.compile(r"standardize.*8 in.*1 made", re.DOTALL))
    page.locator("#source .line.marked a").click()
    expect(page.locator("#op h3")).to_have_text("standardize/RealDiv_1")


def test_it_works_by_keyboard(opened, nan_run):
    page = opened(nan_run)
    page.keyboard.press("/")
    page.keyboard.type("dense/biasadd_0 step:1")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#op h3")).to_have_text("model/dense/BiasAdd_0")
    page.keyboard.press("ArrowRight")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#op h3")).to_have_text("model/dense/MatMul_0")


def test_back_returns_to_the_earlier_search_and_op(opened, nan_run):
    page = opened(nan_run)
    search, title = page.locator("#search"), page.locator("#op h3")
    search.fill("realdiv")
    page.locator("#only-bad").check()
    page.locator('tr[data-layer="model/flatten"] a, tr[data-layer^="model/flatten_"] a').click()
    expect(page.locator("#only-bad")).not_to_be_checked()
    page.locator("#rows a").first.click()
    expect(title).to_contain_text("model/flatten")
    page.evaluate("history.back()")
    expect(title).to_have_text("standardize/RealDiv_1")
    expect(search).to_have_value(re.compile('layer:"model/flatten'))
    page.evaluate("history.back()")
    expect(search).to_have_value("realdiv")
    expect(page.locator("#only-bad")).to_be_checked()
    expect(page.locator('tr[data-layer^="model/flatten"]')).to_be_in_viewport()
    page.locator("#finding .box.damage").click()
    expect(page.locator("#rows [aria-current]")).to_contain_text("Assign")


def test_the_finding_has_one_input_a_path_through_the_loss_and_the_steps_that_ran(opened, nan_run):
    for flags in [], ["--no-values"]:
        page = opened(nan_run, *flags)
        expect(page.locator(".lead dd > div")).to_have_count(1)
        expect(page.locator(".lead")).to_contain_text(re.compile(r"row 5 of from_tensor_slices at \S+ +\(row 1 of"))
        boxes = r"origin.*\d ops?dense.*lossmse.*backward ops?mse.*backward ops?dense.*damagevariable model/dense/"
        expect(page.locator(".path")).to_contain_text(re.compile(boxes, re.DOTALL))
        expect(page.locator("#run")).to_contain_text("steps4 (0 to 3)")
    expect(page.locator(".axis")).to_have_text("step 0after 3")
    page.locator(".box.loss").click()
    expect(page.locator("#op h3")).to_contain_text("compile_loss/mse/")


def test_a_search_takes_what_people_type_and_says_why_it_finds_nothing(opened, nan_run):
    page, ops = opened(nan_run), eagerdbg.load(nan_run).ops
    in_step = [op for op in ops if op.step == 3]
    in_model = [op for op in ops if op.name.removeprefix("gradient_tape/").startswith("model/")]
    in_dense = [op for op in in_model if "model/dense/" in op.name]
    meant = {
        ("step:3", "step: 3", "Step:3", "STEP = 3", "step 3", "step:3 - 3", 'step:"3"'): in_step,
        ("layer:model/dense", 'layer:"model/dense"', "Layer: Dense", "layer:'model/dense/'", 'layer:"den'): in_dense,
        ('layer:"model"', "layer:model"): in_model,
        ('layer:"model/dense" step:3 "dense/"',): [op for op in in_dense if op.step == 3],
        ("standardize/RealDiv_1:0 step:2",): [eagerdbg.why(nan_run).origin],
    }
    for queries, wanted in meant.items():
        for query in queries:
            page.locator("#search").fill(query)
            assert page.locator("#rows a").all_text_contents() == [op.name for op in wanted], query
    hints = {
        "matmul zebra": "No op matches “zebra”.",
        "step:last": "Write step:3",
        "type:MatMul": "Only step: and layer: are keys",
        "layer:conv": "has the names of the layers",
        "step:3 layer:standardize matmul": f"all of these: “step:3” has {len(in_step)}, ",
    }
    for query, hint in hints.items():
        page.locator("#search").fill(query)
        expect(page.locator("#hint")).to_contain_text(hint)
    page.locator("#search").fill("")
    expect(page.locator("#hint")).to_be_empty()


def test_an_address_opens_the_same_view_in_a_new_tab(opened, nan_run):
    def view(tab):
        boxes = [box.is_checked() for box in tab.locator(".controls [type=checkbox]").all()]
        return tab.locator("#search").input_value(), boxes, tab.locator("#rows, #op h3").all_text_contents()

    def view_in_new_tab(address):
        tab = page.context.new_page()
        tab.goto(address)
        expect(tab.locator("#ops")).to_be_in_viewport()
        found = view(tab)
        tab.close()
        return found

    page = opened(nan_run)
    page.locator("#search").fill('layer:"model/dense" step:2')
    page.locator("#only-bad").check()
    assert view_in_new_tab(page.evaluate("location.href")) == view(page)
    link = page.locator("#rows a").nth(1)
    target = link.evaluate("link => link.href")
    link.click()
    expect(page.locator("#op h3")).to_have_text("model/dense/BiasAdd_0")
    assert view_in_new_tab(target) == view(page)
    page.locator("#op .tensor a").first.click()
    expect(page.locator("#op h3")).to_have_text("model/dense/MatMul_0")
    assert view_in_new_tab(page.evaluate("location.href")) == view(page)
    assert view(page)[:2] == ('layer:"model/dense" step:2', [True, False])


def test_the_right_arrow_opens_the_op_of_the_row_that_has_the_focus(opened, nan_run):
    page = opened(nan_run)
    page.locator("#search").fill("layer:dense step:1 forward")
    names = page.locator("#rows a").all_text_contents()
    for name in names[:3]:
        for key in "ArrowDown", "ArrowRight":
            page.keyboard.press(key)
        expect(page.locator("#op h3")).to_have_text(name)
        expect(page.locator("#op")).to_be_focused()
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#rows a:focus")).to_have_text(name)
    page.evaluate("history.back()")
    expect(page.locator("#op h3")).to_have_text(names[1])


def test_each_press_for_more_adds_rows_and_keeps_the_focus_in_the_list(opened):
    with eagerdbg.record():
        for _ in range(900):
            tf.abs(1.0)
    page = opened()
    page.evaluate("location.hash = '#op-650'")
    expect(page.locator("#matches")).to_have_text("551 to 750 of 900 ops")
    page.locator("#rows a").first.focus()
    page.keyboard.press("ArrowUp")
    expect(page.locator("#rows a:focus")).to_have_text("Abs_549")
    for rows, focused in ("351 to 900 of 900 ops", "Abs_750"), ("900 ops", "Abs_349"):
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#matches")).to_have_text(rows)
        expect(page.locator("#rows a:focus")).to_have_text(focused)
        expect(page.locator("#rows a:focus")).to_be_in_viewport()
    expect(page.locator(".list button:visible")).to_have_count(0)


#: The parts of names, between slashes, that lie on two lines or beyond the window.
BROKEN_NAMES = """() => {
  const broken = [];
  for (const name of document.querySelectorAll("#rows a, #op h3, .box .title, .layers th a, .ends")) {
    const texts = document.createTreeWalker(name, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const { 0: word, index } of texts.currentNode.data.matchAll(/\\w+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, index);
        range.setEnd(texts.currentNode, index + word.length);
        const { right, height } = range.getBoundingClientRect();
        if (right > innerWidth || height > 1.8 * parseFloat(getComputedStyle(name).fontSize)) broken.push(word);
      }
    }
  }
  return broken;
}"""


@pytest.mark.parametrize("width", [360, 920])
def test_names_stay_whole_in_a_narrow_window(opened, nan_run, width):
    page = opened(nan_run, viewport={"width": width, "height": 800})
    assert page.evaluate(BROKEN_NAMES) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".list").evaluate("list => list.scrollWidth <= list.clientWidth")


def test_no_cell_of_a_summarized_run_leads_to_nothing(opened, monkeypatch):
    monkeypatch.setattr(op_table, "_OP_BYTES", 20_000)
    with eagerdbg.record() as run:
        for step in range(4):
            with tf.name_scope("early" if step == 0 else "late"):
                for _ in range(150):
                    tf.abs(1.0)
            run.next_step()
    page = opened()
    for layer, keys, step in ("early", ["Home"], 0), ("early", ["End"], 3), ("late", ["End", "ArrowLeft"], 2):
        page.locator(f'tr[data-layer="{layer}"] a').focus()
        for key in "Tab", *keys:
            page.keyboard.press(key)
        expect(page.locator("#readout")).to_contain_text(f"step {step}: ")
        page.keyboard.press("Enter")
        expect(page.locator("#rows tr").first).to_contain_text(f"{layer}/Abs")
        expect(page.locator("#search")).to_be_focused()
    expect(page.locator("#matches")).to_contain_text("from other steps: the page has none of this layer in step 2")


@pytest.fixture(scope="module")
def transformer_run(tmp_path_factory):
    """With the largest gradient of each layer in the last step, as the program itself finds it."""
    keras.utils.set_random_seed(0)
    x = given = keras.Input((4, 4))
    parts = {}
    for n in range(2):
        attention, up = keras.layers.MultiHeadAttention(1, 4, name=f"attention{n}"), keras.layers.Dense(4, name="up")
        up.build((None, 4))  # Both blocks then have a variable up/kernel.
        x = keras.Sequential([up], name=f"block{n}")(attention(x, x))
        parts[f"model/block{n}/up"] = up.weights
        for name in "query", "key", "value", "attention_output":
            parts[f"model/attention{n}/{name}"] = [each for each in attention.weights if f"/{name}/" in each.path]
    model = keras.Model(given, x, name="model")
    with eagerdbg.record(tmp_path_factory.mktemp("transformer")) as run:
        for seed in range(2):
            batch = np.random.default_rng(seed).normal(size=(8, 4, 4)).astype("float32")
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(batch) ** 2)
            gradients = tape.gradient(loss, parts)
            run.next_step()
    return run.path, {name: max(np.abs(each).max() for each in own) for name, own in gradients.items()}


def test_layers_that_share_a_name_have_their_own_gradients(transformer_run):
    path, expected = transformer_run
    health = layers.layer_health(eagerdbg.load(path), None, True)
    assert {layer.key: layer.gradients[1] for layer in health.layers if layer.is_trained} == expected


def test_sorting_finds_the_smallest_gradient_and_pointing_tells_it(opened, transformer_run):
    path, expected = transformer_run
    page, rising = opened(path), sorted(expected, key=expected.get)
    names, button = page.locator(".layers tbody th"), page.get_by_role("button", name="largest gradient")
    before = names.all_text_contents()
    button.click()
    assert names.all_text_contents()[: len(rising)] == rising
    curves = page.locator('[data-what="gradient"] polyline').all()[: len(rising)]
    depths = [float(curve.get_attribute("points").rpartition(",")[2]) for curve in curves]
    assert depths == sorted(depths, reverse=True) and depths[0] > depths[-1] + 10
    page.locator('[data-what="gradient"] svg').first.hover(position={"x": 80, "y": 10})
    expect(page.locator("#readout")).to_contain_text(f"gradient {summary.number(expected[rising[0]])}")
    button.click()
    assert names.all_text_contents()[: len(rising)] == rising[::-1]
    button.click()
    assert names.all_text_contents() == before


def test_a_guarded_run_leads_with_its_input_and_names_the_line_that_built_the_layer(opened):
    eagerdbg.enable_guard()
    try:
        layer, built_at = keras.layers.Rescaling(1e30), this_line()
        model = keras.Sequential([keras.Input([1]), layer, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        rows = tf.data.Dataset.from_tensor_slices(([[0.0], [0.0], [0.0], [1e30]], [1.0] * 4)).batch(2)
        with pytest.raises(eagerdbg.NonFiniteError):
            model.fit(rows, shuffle=False, verbose=0)
    finally:
        eagerdbg.disable_guard()
    page = opened()
    expect(page.locator("h1 + .lead")).to_contain_text("row 3 of from_tensor_slices")
    expect(page.locator("#finding")).to_contain_text("nothing of the steps before")
    expect(page.locator("#finding")).to_contain_text(re.compile(rf"built at \S*test_report.py:{built_at}"))


def test_a_file_that_a_library_fails_to_read_leads_to_the_line_that_built_the_pipeline():
    Path("images/a").mkdir(parents=True)
    Path("images/a/broken.png").write_text("no image")
    with pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.debug_mode(), eagerdbg.record():
        images, line = keras.utils.image_dataset_from_directory("images", verbose=False), this_line()
        list(images)
    finding = eagerdbg.why()
    assert (finding.line, finding.sources[0].file) == (line, "images/a/broken.png")
    assert f'<div class="line marked"><span class="number">{line}</span>' in written()


@pytest.mark.parametrize("shape", [(8, 12, 12, 8), (2, 384)])
def test_one_dead_channel_of_eight_leaves_the_picture_light(shape):
    value = np.ones(shape, "float32")
    value.reshape(-1, 8)[:, 0] = 0
    image = Image.open(io.BytesIO(base64.b64decode(pictures.picture(value).url.partition(",")[2])))
    light = np.asarray(image.convert("L")) > 160
    assert light.all(0).tolist() == ([False] + [True] * 7 if len(shape) > 2 else [True] * 48)


LEAST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const own = (node) => getComputedStyle(node).backgroundColor;
  const behind = (node) => (own(node).endsWith(", 0)") ? behind(node.parentElement) : own(node));
  const texts = [...document.querySelectorAll("body *")].filter((n) => n.offsetParent && n.textContent.trim());
  const ratios = texts.map((node) => light(getComputedStyle(node).color) / light(behind(node)));
  return [Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))), light(behind(document.body))];
}"""


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 400)])
def test_it_is_readable_in_light_and_dark_and_fits_the_window(opened, browser, nan_run, scheme, width):
    if (browser.browser_type.name, scheme) == ("firefox", "light"):
        pytest.skip("Firefox is started dark")
    page = opened(nan_run, color_scheme=scheme, viewport={"width": width, "height": 800})
    contrast, background = page.evaluate(LEAST_CONTRAST)
    assert contrast >= 4.5 and (background > 0.5) == (scheme == "light")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def broken_pipeline(name="rows.txt"):
    def check(number):
        if number == 4:
            raise ValueError(f"no fours {HOSTILE}")
        return number

    Path(name).write_text("1\nsecret-text\n3\n4\n5\n")
    with pytest.raises(ValueError), eagerdbg.debug_mode(), eagerdbg.record(mode="full"):
        tf.strings.upper([HOSTILE]), tf.constant([123456.0, 7.0]) * 1, tf.constant(98765.0) + 0
        tf.strings.regex_replace("a", "secret-pattern", "")
        numbers = tf.data.TextLineDataset(name).map(tf.strings.to_number).ignore_errors()
        list(tf.data.Dataset.zip(numbers.map(check), tf.data.Dataset.range(9)))  # <b>comment</b>


@pytest.mark.filterwarnings("ignore::eagerdbg.errors.UntraceableWarning")
class TestABrokenPipeline:
    def test_its_stages_have_counts_and_failed_elements(self):
        broken_pipeline()
        stages = {stage.name: stage for stage in pipelines.stages(eagerdbg.load())}
        parse, check = stages["map(string_to_number)"], stages["map(check)"]
        assert (stages["TextLineDataset"].read, parse.calls, check.calls, stages["zip"].delivered) == (4, 4, 3, 2)
        assert stages["zip"].inputs == (check, stages["range"]) and stages["range"].size == 9
        assert (stages["zip"].spec, parse.line, parse.seconds > 0) == ("(float32[], int64[])", check.line - 1, True)
        failures = [(str(each.sources[0]), each.dropped) for each in parse.failures + check.failures]
        assert failures == [("rows.txt, line 2", True), ("rows.txt, line 4", False)]

    def test_the_page_names_the_element_and_its_text_stays_text(self, opened):
        broken_pipeline(name := "<img src=x onerror=alert(2)>.txt")
        page = opened()
        expect(page.locator("h1")).to_contain_text("element 2 raised ValueError in map(check)")
        expect(page.locator("h1 + .lead")).to_contain_text(f"{name}, line 4")
        expect(page.locator("#finding .box.input")).to_contain_text(f"{name}, line 4")
        expect(page.locator("#finding")).to_contain_text(HOSTILE.replace("\u202e", "\\u202e"))
        expect(page.locator(".failures")).to_contain_text(f"dropped{name}, line 2")
        expect(page.locator("#source")).to_contain_text("# <b>comment</b>")
        page.get_by_role("link", name="StringUpper_0").click()
        expect(page.locator("#op")).to_contain_text("</SCRIPT><IMG SRC=X")
        assert page.locator("b, img[src=x]").count() == 0 and page.locator("script").count() == 2

    def test_a_flag_leaves_values_out(self, monkeypatch):
        broken_pipeline()
        monkeypatch.setattr(eagerdbg.Trace, "source", lambda *_: ())  # This file spells them out.
        secrets = [
            "1.23456e+05",
            "1.235e+05",
            "9.876e+04",
            "secret-text",
            "secret-pattern",
            "no fours",
            "SCRIPT",
            "data:image",
        ]
        with_values, without = written(), written("eagerdbg_dumps", "--no-values")
        assert [each for each in secrets if each in with_values] == secrets
        assert [each for each in secrets if each in without] == []
        assert "holds source code" in without and "rows.txt, line 4" in without


def test_a_large_trace_is_summarized_and_keeps_the_whole_path(monkeypatch):
    monkeypatch.setattr(op_table, "_OP_BYTES", 30_000)
    x = tf.ones([2])
    with eagerdbg.record() as run:
        for step in range(300):
            x = tf.tanh(tf.sqrt(-x) if step == 150 else tf.abs(x))
            run.next_step()
    html, finding = written(), eagerdbg.why(run.path)
    kept = {entry[0] for entry in data_of(html)["ops"]}
    assert len(finding.path) == 300 and {op.index for op in finding.path} <= kept
    assert f"the page has {len(kept)} of its 601 ops" in html and len(kept) < 601


def test_the_layer_map_has_every_ops_flags_and_the_true_sizes(nan_run):
    trace = eagerdbg.load(nan_run)
    found = {layer.key: layer for layer in layers.layer_health(trace, None, True).layers}
    dense = found["model/dense"]
    assert list(found).index("standardize") < list(found).index("model/dense") < list(found).index("compile_loss/mse")
    assert [bool(flags & 1) for flags in found["standardize"].flags[0]] == [False, False, True, False, False]
    assert dense.activations[1] == np.abs(trace.get_tensors("model/dense/BiasAdd_0")[1]).max()
    assert dense.gradients[0] == max(np.abs(trace.gradients(f"dense/{name}")[0]).max() for name in ("kernel", "bias"))
    assert dense.activations[2] == np.inf and "model/dense/kernel" not in found


def test_a_deep_model_shows_the_layers_before_the_origin_and_from_its_whole_depth(monkeypatch):
    monkeypatch.setattr(layers, "MAX_LAYERS", 80)
    x = tf.ones([2])
    with eagerdbg.record() as run:
        for depth in range(200):
            with tf.name_scope(f"layer{depth}"):
                x = tf.sqrt(-x) if depth == 100 else tf.abs(x)
    health = layers.layer_health(eagerdbg.load(), eagerdbg.why(run.path).origin, False)
    depths = [int(layer.key.removeprefix("layer")) for layer in health.layers]
    assert (len(depths), health.hidden, depths[-1]) == (80, 120, 199)
    assert {*range(80, 121)} <= {*depths} and np.diff(depths).max() == 4


def test_what_ran_only_at_the_start_is_not_among_the_layers():
    with eagerdbg.record() as run:
        for scopes in (["build"] * 5 + ["a", "b"], *[["a", "b", "b", "b", "c"]] * 3):
            for scope in scopes:
                with tf.name_scope(scope):
                    tf.abs(1.0)
            run.next_step()
    assert [layer.key for layer in layers.layer_health(eagerdbg.load(), None, False).layers] == ["build", "a", "b", "c"]


def test_a_run_that_did_not_end_says_so_with_its_last_op(opened):
    with eagerdbg.record():
        tf.abs(1.0), tf.exp(1.0)
        page = opened()
    expect(page.locator("#finding")).to_contain_text("running or killed; its last recorded op is Exp_0")
    expect(page.locator("#finding .badge").last).to_have_text("running or killed")
    expect(page.locator("#finding .badge").first).to_have_css("background-color", AMBER)
    expect(page.locator(".good")).to_have_count(0)
    expect(opened().locator("#finding")).not_to_contain_text("killed")


def heading_of(*flags):
    """The word that the page, its title and the command all start with."""
    said = command("report", *flags).out.partition(":")[0]
    html = Path("report.html").read_text()
    assert re.findall(r'(?:<title>|<h1><span class="badge">|id="finding" class=")(\w+)', html) == [said] * 3
    return said


def descend_once(loss_of):
    weight = tf.Variable([0.4, 0.7])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(loss_of(weight))
    tape.gradient(loss, weight)


@pytest.mark.filterwarnings("ignore::eagerdbg.errors.UntraceableWarning")
@pytest.mark.parametrize(
    ("program", "word"),
    [
        (lambda: descend_once(tf.square), "clean"),
        (lambda: descend_once(tf.round), "problem"),
        (lambda: descend_once(lambda weight: weight * 1e-9), "warning"),
        (lambda: list(tf.data.Dataset.from_tensor_slices(["a"]).map(tf.strings.to_number).ignore_errors()), "warning"),
    ],
)
def test_only_a_page_that_lists_nothing_is_headed_clean(program, word):
    with eagerdbg.debug_mode(), eagerdbg.record():
        program()
        tf.abs(1.0)
    assert (heading_of(), heading_of("--no-values")) == (word, word)
    assert heading_of("--tensor", "Abs_0") == ("problem" if word == "problem" else "incomplete")
    if word == "problem":
        card = notebook.html_of(eagerdbg.why())
        assert "problem: " in card and "clean" not in card


def test_a_run_that_was_not_seen_whole_is_not_headed_clean():
    with contextlib.suppress(KeyboardInterrupt), eagerdbg.record():
        tf.abs(1.0)
        raise KeyboardInterrupt
    assert heading_of() in ("incomplete", "unknown")
    with eagerdbg.record(op_type="Abs"):
        tf.abs(1.0)
    assert heading_of() == "unknown"


def test_a_long_string_at_the_origin_stays_within_the_window(opened):
    with pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.record():
        tf.io.decode_png(b"\x89" * 100)
    assert opened(viewport={"width": 1280, "height": 800}).evaluate("document.documentElement.scrollWidth") <= 1280


def test_pipelines_from_the_same_lines_claim_no_single_size():
    with eagerdbg.debug_mode(), eagerdbg.record():
        for size in (5, 2):
            list(tf.data.Dataset.range(size))
    (stage,) = pipelines.stages(eagerdbg.load())
    assert (stage.size, stage.builds, stage.delivered) == (None, 2, 7)


def test_the_histogram_and_the_caption_of_a_large_tensor_are_true():
    value = np.ones(400_000, "float32")
    value[1] = -7
    histogram = pictures.histogram(value)
    assert (histogram.low, histogram.counts[0], histogram.counts[-1]) == ("-7", 1, 399_999)
    assert pictures.picture(np.array([1, np.nan])).caption == "finite values all 1"


@pytest.mark.parametrize("kind", ["empty", "ops", "stock"])
def test_any_kind_of_trace_gives_a_page(opened, kind, tmp_path):
    if kind == "stock":
        tf.debugging.experimental.enable_dump_debug_info(str(tmp_path / "eagerdbg_dumps"), "FULL_HEALTH", -1)
        tf.function(tf.math.log)(tf.zeros([2]) * 1)
        tf.debugging.experimental.disable_dump_debug_info()
    else:
        with eagerdbg.record(mode="ops"):
            _ = kind == "ops" and tf.abs(1)
    page = opened()
    expect(page.locator("#matches")).to_contain_text(f"{len(eagerdbg.load().ops)} op")
    for link in page.locator("#rows a").all():
        link.click()
        expect(page.locator("#op h3")).to_have_text(link.inner_text())


def test_a_file_that_cannot_be_written_is_one_line_and_an_earlier_page_survives(nan_run):
    status, _, err = command("report", nan_run, "-o", "nowhere/report.html")
    assert (status, err) == (2, "eagerdbg: cannot write nowhere/report.html: No such file or directory\n")
    Path("report.html").write_text("earlier")
    assert command("report", nan_run, "--tensor", "nothing").status == 2
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


@settings(max_examples=60)
@given(st.data())
def test_a_picture_marks_every_kind_of_non_finite_value_that_the_tensor_has(data):
    shape = data.draw(st.sampled_from([(2,), (500,), (3, 200), (130, 5, 2), (2, 4, 4, 3), (100, 120, 1)]))
    value = data.draw(arrays.arrays(st.sampled_from(["float16", "float64"]), shape))
    drawn = pictures.picture(value)
    image = Image.open(io.BytesIO(base64.b64decode(drawn.url.partition(",")[2])))
    colours = {colour for _, colour in image.getcolors(10_000)}
    assert image.size == (drawn.width, drawn.height)
    assert bool(colours & {(230, 25, 45), (255, 170, 0)}) == (not np.isfinite(value).all())
    if (histogram := pictures.histogram(value)) is not None:
        assert sum(histogram.counts) == np.isfinite(value).sum()
