import pytest

from tests import sampling


@pytest.mark.parametrize("count", [1, 3, 8, 21])
def test_eight_turns_reach_every_case_and_none_is_idle(monkeypatch, count):
    monkeypatch.delenv("GRAPHIR_WHOLE_SUITES", raising=False)
    shares = []
    for turn in range(1000, 1008):
        monkeypatch.setattr(sampling, "turn", lambda turn=turn: turn)
        shares.append(sampling.share(range(count), 8))

    assert set().union(*shares) == set(range(count))
    assert all(1 <= len(each) <= 3 for each in shares)
