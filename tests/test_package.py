import ast
import os
import shutil
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from harness import TESTS

ROOT = TESTS.parent
# Each part may import only those before it.
LAYERS = [
    *("errors", "console", "atomic", "config", "results", "maths", "images", "networks", "index"),
    *("data", "readouts", "methods", "storage", "reports", "model", "training", "sweeps", "api"),
    *("cli", "__init__", "__main__"),
]


def test_imports_flow_one_way():
    for path in (ROOT / "rp2f").rglob("*.py"):
        layer = path.relative_to(ROOT / "rp2f").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rp2f"):
                imported = f"{node.module}.{node.names[0].name}".split(".")[1]
                is_entry_point = path.name == "worker.py"
                allowed = is_entry_point or LAYERS.index(imported) <= LAYERS.index(layer)
                assert allowed, f"{path} imports {imported}"


def test_help_and_results_need_no_torch():
    code = "import sys, rp2f.cli, rp2f.storage.results; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_wheel_holds_all_of_the_code_and_configurations(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("rp2f", "configs"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--quiet"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", site, source]
    subprocess.run(pip, check=True)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}

    assert files(source / "rp2f") <= files(site / "rp2f")
    assert files(source / "configs") == files(site / "rp2f" / "configs")
    code = "from rp2f.storage.config_files import *; print(shipped_configs()['digits.yaml'])"
    environment = os.environ | {"PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert found.startswith(str(site))


def test_the_requirements_have_no_gpl_wheel_and_a_filelock_that_works_without_flock():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {each.name: each for each in map(Requirement, project["dependencies"])}
    assert "pillow-heif" not in required
    assert "3.23" not in required["filelock"].specifier
