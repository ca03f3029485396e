import runpy
from pathlib import Path


def test_the_page_of_supported_operators_is_fresh():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "write_operator_page.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/write_operator_page.py"
