import re
from pathlib import Path

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "passes.md"


def test_the_examples_run():
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
