import pytest

from adk_function.server.watchdog import Watchdog


@pytest.mark.parametrize(("interval_seconds", "expected_count"), [(0.1, 1), (1, 1), (5, 0)])
def test_samples_add_up_only_within_the_window(caplog, interval_seconds, expected_count):
    watchdog = Watchdog(120)
    for index in range(30):
        watchdog.record_sample("fetch_price", index * interval_seconds)
    assert caplog.text.count("fetch_price blocked the event loop") == expected_count
