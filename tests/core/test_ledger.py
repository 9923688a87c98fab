import pytest

from routelab.core.ledger import Ledger, Reservation
from routelab.providers.billing import estimate_usage

ACCOUNT = ("spend", "today")


def test_a_reservation_ends_as_its_cost_as_its_estimate_or_as_nothing():
    ledger = Ledger()
    known, unknown, refused = (Reservation(ledger, "m", usd, [ACCOUNT]) for usd in (0.1, 0.2, 0.7))
    assert (ledger.spent(ACCOUNT), ledger.reserved(ACCOUNT)) == (0, 1)
    known.settle(0.05)
    unknown.settle(None)
    refused.release()
    assert (ledger.spent(ACCOUNT), ledger.reserved(ACCOUNT)) == (0.25, 0)


def test_estimates_follow_the_bills_but_not_one_small_outlier():
    ledger = Ledger()
    ledger.learn("wrongly priced", 1, 10)
    assert ledger.expected("wrongly priced", 3) == 30
    ledger.learn("searches the web", 2, 0.5)
    ledger.learn("searches the web", 0.001, 0.1)
    assert ledger.expected("searches the web", 0.001) == pytest.approx(0.1)
    assert ledger.expected("searches the web", 2) == 2


def test_an_image_is_not_estimated_by_its_bytes():
    content = b'{"url":"data:image/png;base64,' + b"A" * 3_000_000 + b'"}'
    usage = estimate_usage(content, {"max_completion_tokens": 50, "n": 2}, 4096)
    assert (usage.input_tokens < 4000, usage.output_tokens) == (True, 100)
