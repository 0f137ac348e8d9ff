"""What the tests of every framework share, so it imports none."""


def replay(fast, *args, **kwargs):
    """The result of one call, which must be served by a plan."""
    report = fast.report()
    replays, traces = report.replays, report.traces
    result = fast(*args, **kwargs)
    assert report.replays > replays and report.traces == traces, f"the call was not replayed\n{report}"
    return result
