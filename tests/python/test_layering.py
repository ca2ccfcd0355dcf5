"""Imports point one way."""

import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_rust_module_uses_only_those_declared_before_it():
    order = re.findall(r"^(?:pub )?mod (\w+);", (ROOT / "src/lib.rs").read_text(encoding="utf-8"), re.MULTILINE)
    assert len(order) > 10
    for place, name in enumerate(order):
        for path in [*ROOT.glob(f"src/{name}.rs"), *ROOT.glob(f"src/{name}/**/*.rs")]:
            used = set(re.findall(r"\bcrate::(\w+)", path.read_text(encoding="utf-8")))
            assert path.name == "tests.rs" or not used & set(order[place + 1 :]), path


def test_no_python_module_imports_one_that_imports_it():
    imports = {}
    for path in ROOT.glob("python/ngrc/*.py"):
        found = re.findall(r"from ngrc\.(\w+)|from ngrc import (.+)", path.read_text(encoding="utf-8"))
        imports[path.stem] = {name for module, names in found for name in (module or names).split(", ")} - {path.stem}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("_arrays") < order.index("estimator")
