import pytest

from linesim.util.caching import hash_module_with_imports, hash_package

SOURCES = {
    "__init__.py": "",
    "a/__init__.py": "",
    "a/kernels.py": (
        "import numpy\nimport pkg.plain as p\nfrom pkg.b.steps import step\n"
        "from pkg.b import (  # (comment)\n    CONSTANT,\n    submodule,\n)\n"
        "from . import sibling\n"
    ),
    "a/sibling.py": "from ..relative import VALUE\n",
    "a/unrelated.py": "",
    "b/__init__.py": "CONSTANT = 1\n",
    "b/steps.py": "from pkg.transitive import VALUE\nfrom pkg.a import kernels\n",
    "b/submodule.py": "",
    "plain.py": "",
    "relative.py": "",
    "transitive.py": "",
    "unrelated.py": "",
}


def write_package(parent, edited_name=None):
    for name, source in SOURCES.items():
        (path := parent / "pkg" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source + "EDITED = 1\n" * (name == edited_name))
    return parent / "pkg"


@pytest.mark.parametrize("name", list(SOURCES)[1:])
def test_a_package_digest_covers_every_file_and_a_module_digest_only_imports(tmp_path, name):
    old, new = write_package(tmp_path / "old"), write_package(tmp_path / "new", name)
    assert hash_package(old) != hash_package(new)
    before, after = (hash_module_with_imports(package / "a/kernels.py") for package in (old, new))
    assert (before == after) == ("unrelated" in name)


def test_a_missing_directory_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="moved"):
        hash_package(tmp_path / "moved")
