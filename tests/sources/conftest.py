import pytest


@pytest.fixture
def write(tmp_path):
    """Writes a file below the test's folder, and returns its path."""

    def write(name, content="x", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write
