import pytest

from tests.benchmarks.soak import soak


@pytest.mark.slow
def test_every_request_gets_a_right_answer_or_a_clear_error_and_is_stored(tmp_path):
    found = soak(tmp_path, 1000)

    assert found["answered"] == found["stored as the client saw it"] == 1000
    assert (found["exit code"], found["tracebacks"]) == (0, 0)
    assert {"right", "right, by a fallback", "error 400", "error 502"} <= found["outcomes"].keys()
    assert not {"wrong", "unclear"} & found["outcomes"].keys()
