"""The forms of a report, the profile, the log and the dumps."""

import json
import logging
import re
import xml.etree.ElementTree as ET
from collections import OrderedDict
from html.parser import HTMLParser

import pytest
import torch
from support import assert_agrees, on_openvino, replay, warm_up
from torch import nn

import ovbridge

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("ignore:Part of this model")]

ODD_NAME = """<script>a</script> & "b" 'c' é\\"""


def network(name="body"):
    body = nn.Sequential(OrderedDict(large=nn.Conv2d(32, 64, 3), tanh=nn.Tanh(), small=nn.AvgPool2d(8)))
    return nn.Sequential(OrderedDict([(name, body), ("relu", nn.ReLU())])).eval()


def image():
    return torch.randn(1, 32, 66, 66)


def warmed(name="body", **options):
    return warm_up(on_openvino(network(name), **options), image())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def test_the_module_tree_says_what_ran_where():
    report = warmed(disabled_ops=["tanh"]).report()
    document = json.loads(report.to_json())
    rows = [
        (module["path"], module["class"], op["op"], op["on_openvino"], op["in_framework"])
        for module in document["modules"]
        for op in module["ops"]
    ]
    assert rows == [
        ("body.large", "Conv2d", "aten::convolution", 1, 0),
        ("body.tanh", "Tanh", "aten::tanh", 0, 1),
        ("body.small", "AvgPool2d", "aten::avg_pool2d", 1, 0),
        ("relu", "ReLU", "aten::relu", 1, 0),
    ]
    assert [module["path"] for module in document["modules"]][:2] == ["", "body"]
    assert (document["device"], document["replays"], document["seconds_by_module"]) == ("CPU", 1, {})
    assert re.search(r"\n +body +2 +1\n", str(report)), report
    assert any("it is listed in disabled_ops" in text for text in Page(report.to_html()).texts)


@pytest.mark.parametrize("device", ["CPU", "AUTO:CPU", "HETERO:CPU"])
def test_the_profile_finds_the_slow_module(device):
    fast = warmed(profile=True, device=device)
    report = fast.report()
    by_module, by_op = report.seconds_by_module, report.seconds_by_op
    assert by_module[""] >= by_module["body"] >= by_module["body.large"] > 0
    assert by_module[""] == pytest.approx(sum(by_op.values()))
    assert by_op["aten::convolution"] == pytest.approx(by_module["body.large"])
    assert "share" in str(report)


def test_torch_compile_has_the_same_profile_and_switch():
    model = network()
    fast = torch.compile(model, backend="ovbridge", options={"profile": True, "fallback": False})
    with ovbridge.report() as report:
        for _ in range(4):
            fast(image())
        replays, x = report.replays, image()
        ovbridge.configure(enabled=False)
        try:
            assert torch.equal(fast(x), model(x))
        finally:
            ovbridge.configure(enabled=None)
    assert report.replays == replays > 0
    assert report.seconds_by_module["body.large"] > 0, report


def test_a_started_report_counts_only_its_own_replays():
    fast = warmed(profile=True)
    replay(fast, image())
    with ovbridge.report() as window:
        fast(image())
    assert window.ran_on_openvino == fast.report().ran_on_openvino
    assert 3 * window.seconds_by_module[""] == pytest.approx(fast.report().seconds_by_module[""])


def test_a_name_stays_text_in_every_form(tmp_path):
    report = warmed(ODD_NAME, profile=True, disabled_ops=["tanh"]).report()
    page = Page(report.to_html())
    assert ODD_NAME in page.texts and ("title", f"{ODD_NAME}.tanh") in page.attributes
    assert "script" not in page.tags and not {"src", "href"} & {name for name, _ in page.attributes}
    assert report.seconds_by_module[f"{ODD_NAME}.large"] > 0
    assert ODD_NAME in str(report)

    model, x = network(ODD_NAME), image()
    ovbridge.export(model, (image(),), tmp_path / "model.xml")
    names = [layer.get("name") for layer in ET.parse(tmp_path / "model.xml").iter("layer")]
    assert f"{ODD_NAME[:-1]}_.tanh/aten::tanh" in names
    assert_agrees(ovbridge.load(tmp_path / "model.xml")(x), model(x))


def test_a_file_takes_the_form_of_its_extension(tmp_path):
    report = warmed().report()
    for name, expected in {"é.HTML": report.to_html(), "a.json": report.to_json(), "a.txt": str(report)}.items():
        report.save(tmp_path / name)
        assert (tmp_path / name).read_text() == expected
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"\.html, \.json or \.txt"):
        report.save(tmp_path / "report.pdf")
    with pytest.raises(ovbridge.FileError, match="missing"):
        report.save(tmp_path / "missing" / "report.html")


def test_an_empty_report_has_every_form():
    report = ovbridge.compile(torch.neg).report()
    assert "Nothing has been compiled yet." in Page(report.to_html()).texts
    assert "0 replays" in str(report)


def test_the_log_tells_of_each_step_once(caplog):
    caplog.set_level(logging.DEBUG, "ovbridge")
    fast = warmed(disabled_ops=["tanh"])
    levels = {record.message.split()[0]: record.levelname for record in caplog.records}
    assert levels == {"Traced": "DEBUG", "Compiled": "INFO", "Planned": "INFO", "Cannot": "INFO"}
    assert "3 of 4 ops" in caplog.text and "aten::tanh in module body.tanh" in caplog.text
    caplog.clear()
    replay(fast, image())
    assert not caplog.records


@pytest.mark.parametrize("name", ["conv2d", "rleu"])
def test_a_disabled_op_that_no_op_is_named_is_pointed_out(name, caplog):
    report = warmed(disabled_ops=[name, "tanh", "sort"]).report()
    (warning,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert f"lists aten::{name}," in warning and "aten::convolution, aten::relu" in warning
    assert sorted(re.findall(r"lists ([\w:]+)", " ".join(report.notes))) == [f"aten::{name}", "aten::sort"]


def test_each_compile_dumps_every_stage(tmp_path):
    for _ in range(2):
        fast = warmed(disabled_ops=["tanh"], dump_dir=tmp_path / "new")
    _, folder = sorted((tmp_path / "new").iterdir())
    regions = [f"{stage}-region-{n}.xml" for stage in ("2-lowered", "3-rewritten") for n in (1, 2)]
    assert sorted(path.name for path in folder.glob("*.[tx]*")) == ["1-trace.txt", *regions, "4-plan.txt"]
    trace, plan = (folder / "1-trace.txt").read_text(), (folder / "4-plan.txt").read_text()
    assert re.search(r"%\d+: float32\[1, 64, 64, 64\] = aten::tanh\(self=%\d+\)  # body.tanh", trace), trace
    assert re.findall(r"= (region-\d|framework aten::\w+)", plan) == ["region-1", "framework aten::tanh", "region-2"]
    x = image()
    assert_agrees(ovbridge.load(folder / "3-rewritten-region-1.xml")(x), fast.body.large(x))


def test_an_export_dumps_its_stages(tmp_path):
    ovbridge.export(network(), (image(),), tmp_path / "model.xml", dump_dir=tmp_path)
    assert {path.name[0] for path in (tmp_path / "compile-0001").iterdir()} == {"1", "2", "3"}


def test_a_dump_that_cannot_be_written_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    replay(warmed(dump_dir=tmp_path / "file"), image())
    assert caplog.text.count("Cannot dump") == 1
