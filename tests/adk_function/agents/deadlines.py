"""Expires request deadlines on demand, in the test process or in a server that runs worker.py."""

import gc

from adk_function.cancellation import CancelScope


def expire_deadlines():
    """Expire the deadline of every request in this process. Can be called from any thread."""
    for scope in gc.get_referrers(CancelScope):
        if type(scope) is CancelScope and not scope.loop.is_closed():
            scope.loop.call_soon_threadsafe(scope.expire)
