import ast
from pathlib import Path

import dsmjax

ROOT = Path(dsmjax.__file__).parent
LAYERS = {
    "atomic": 0,
    "numerics": 0,
    "results": 1,
    "execution": 1,
    "model": 2,
    "theory": 3,
    "simulation": 3,
    "generation": 4,
    "study": 5,
    "cli": 6,
}


def imported_layers(path):
    package = path.relative_to(ROOT.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            base = package[: len(package) + 1 - level] if level else ()
            for alias in node.names:
                top, layer, *_ = *".".join(filter(None, [*base, module, alias.name])).split("."), ""
                if top == "dsmjax" and layer != "__version__":
                    yield layer


def test_imports_point_one_way():
    edges = {
        (path.relative_to(ROOT).parts[0], layer)
        for path in ROOT.glob("*/**/*.py")
        for layer in imported_layers(path)
    }
    assert {("cli", "study"), ("theory", "model"), ("simulation", "numerics")} <= edges
    assert not {(a, b) for a, b in edges if a != b and LAYERS[a] <= LAYERS[b]}


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    for name in dsmjax.__all__:
        assert getattr(dsmjax, name).__doc__, name
        assert f"`{name}" in reference, name
