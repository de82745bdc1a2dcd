"""The documentation's code, the examples and the benchmarks all run."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from kalmansac.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^kalmansac ((?:track|track --many|fit \w+) examples.*)", re.MULTILINE)


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_page(page, capsys):
    """A `text` block is what the block before it prints."""
    names = {"__name__": "__main__"}
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        printed = capsys.readouterr().out
        if language == "text":
            assert printed == block
        elif language == "python":
            exec(block, names)
        elif language == "toml" and block.startswith("title"):
            Path("study.toml").write_text(block)
            assert main(["simulate", "study.toml", "--quick"]) == 0
        for command in COMMAND.findall(block):
            assert main(shlex.split(command, comments=True)) == 0


def anchors(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_page_links(page):
    text = page.read_text(encoding="utf-8")
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_api_reference_is_current():
    render = runpy.run_path(str(ROOT / "docs/make_api.py"))["render"]
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == render()


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        monkeypatch.syspath_prepend((ROOT / script).parent)
        runpy.run_path(str(ROOT / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_line_example(run):
    slope, intercept = re.search(r"RANSAC: +y = (\S+) x \+ (\S+)", run("examples/line.py")).groups()
    assert (float(slope), float(intercept)) == pytest.approx((2, 1), abs=0.15)
    assert Path("line.png").exists()


def test_swerve_example(run):
    rows = re.findall(r"(\d+\.\d) +(\d+\.\d) \(", run("examples/swerve.py"))
    plain, gated, ours = ([float(value) for value in row] for row in rows)
    assert ours[0] < min(plain[0], gated[0]) / 3
    assert ours[1] <= min(plain[1], gated[1])


def test_the_demo_log_is_the_simulated_one(run):
    run("examples/make_drive.py", "drive.csv")
    assert Path("drive.csv").read_text() == Path("examples/drive.csv").read_text()


def test_benchmarks(run):
    assert "| kidnapped | 1.0" in run("sims/accuracy.py", "1")
    assert "| 2000 | 50% |" in run("sims/speed.py", "steps", "1")
    assert "| 20 pseudoranges |" in run("sims/models.py", "12")
    assert "| lost |" in run("sims/speed.py", "tails", "1")
    assert "FilterPy loop" in run("sims/speed.py", "log", "500")
    assert "| 3 of circle" in run("sims/fitting.py", "many", "1")
    assert "times the throughput" in run("sims/scaling.py", "2")
    assert "astream" in run("sims/streams.py", "0.002")
    assert run("sims/sizes.py", "0.001").count("peak memory") == 9
    assert "| A fix |" in run("sims/inertial.py", "costs", "1")
    assert "MB, refused" not in run("sims/inertial.py", "hour", "20")
    assert "FilterPy" in run("sims/many.py", "speed", "10")
    assert "horizontal RMSE" in run("sims/recorded.py", "examples/drive.csv", "examples/drive.csv")
    assert "| `jumps` | " in run("sims/priors.py", *["examples/drive.csv"] * 2, "jumps")


def test_robot_example(run):
    said = run("examples/robot.py")
    assert int(re.search(r"found again (\d+) steps", said)[1]) < 7
    assert "resets: 1" in said
    filtered, smoothed = map(float, re.findall(r"error: (\S+) cm", said))
    assert smoothed < filtered < 6


def test_drone_example(run):
    rows = re.findall(r"(\d+\.\d) +(\d+\.\d) +(\d+\.\d)", run("examples/drone.py"))
    gated, ours = ([float(value) for value in row] for row in rows)
    assert max(ours[:2]) < 3 and ours[1] < gated[1] / 3


def test_stereo_example(run):
    pytest.importorskip("cv2"), pytest.importorskip("poselib")
    ours, peer = map(float, re.findall(r"RMSE (\S+) m", run("examples/stereo.py")))
    assert ours < 0.2 < peer
    assert Path("stereo.png").exists() and Path("trajectory.csv").exists()


def test_camera_benchmark(run):
    pytest.importorskip("cv2"), pytest.importorskip("poselib")
    clean = re.search(r"simulated, clean(.*)", run("sims/cameras.py", "1", "1"))[1]
    errors = list(map(float, re.findall(r"\| (\S+)", clean)))
    assert len(errors) == 6 and max(errors) < 0.1


def test_harbour_example(run):
    assert "8 boats, 8 long tracks" in run("examples/harbour.py")
    assert Path("harbour.png").exists()


def test_fusion_example(run):
    said = run("examples/fusion.py", "1")
    assert "late=0, dropped=0" in said
    assert float(re.findall(r"error (\S+) m", said)[-1]) < 1
