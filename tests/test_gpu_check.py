from pathlib import Path

import pytest

from benchmarks import gpu_check, storing, tables
from benchmarks.gpu_check import Step, carry_out, steps
from harness import TESTS, finish, python, tiny_fit


def script(name, code):
    Path(f"{name}.py").write_text(code)
    return Step(name, [name])


def test_a_second_call_repeats_only_what_failed_or_ran_out_of_time():
    count = "import time; print(__file__[-4], file=open('log', 'a'), end='', flush=True); "
    own = [
        script("a", count),
        script("b", count + "exit(1)"),
        script("c", "__import__('time').sleep(240)"),
    ]
    assert carry_out(own[:2], None) == "These failed: b."
    script("b", count)
    assert carry_out(own[:2], None) == ""
    assert "ran out in c" in carry_out(own, 0.1)
    assert Path("log").read_text() == "abb" and not (gpu_check.FOLDER / "c.done").exists()


@pytest.mark.slow
def test_its_tests_exist_and_its_runs_fill_the_table(images, tmp_path, monkeypatch):
    every = [*steps(str(images))]
    named = [f"{TESTS.parent}/{arg}" for s in every if "test-" in s.name for arg in s.module[2:]]
    assert finish(python("-m", "pytest", "--collect-only", *named)).status == 0

    for module in (storing, tables):
        monkeypatch.setattr(module, "RESULTS", tmp_path / "results")
    tiny = [str(arg) for arg in tiny_fit(images, "")[7:]]
    assert carry_out([s._replace(module=[*s.module, *tiny]) for s in every[-2:]], None) == ""
    _, paper, default = tables.forms("paper")
    assert float(paper[3]) > 50 and float(default[3]) > 50
