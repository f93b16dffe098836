import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.test_sets.reading import ReadOptions, read_cases


@pytest.fixture
def notices():
    return []


@pytest.fixture
def case_reader(tmp_path, notices):
    """Return a function that writes `content` to the file `name`, unless None, and reads its cases."""

    def read_content(content, name="cases.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_cases(path, ReadOptions(**options), notices.append))

    return read_content


@pytest.fixture
def error_reader(case_reader):
    def read_error(content, name="cases.csv", **options):
        with pytest.raises(InputError) as caught:
            case_reader(content, name, **options)
        return str(caught.value)

    return read_error
