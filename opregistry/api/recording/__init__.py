"""The scripts that record a model in its old framework, for `opregistry verify`.

The other files here are never imported. They are joined into a script for Python 2.7 or 3.
"""

from pathlib import Path


def script(framework: str) -> str:
    parts = [
        Path(__file__).with_name(f"{name}.py").read_text("utf-8") for name in ("frame", f"with_{framework}")
    ]
    return "\n\n".join([*parts, 'if __name__ == "__main__":\n    main(run)\n'])
