import threading
import time
from contextlib import ExitStack

import pytest

from riserctl import Refused, RunEnded, WaitTimedOut
from riserd.api.monitor.service import MAX_STREAMS
from riserd.api.monitor.streams import stream_events, stream_stats


def test_a_subscriber_that_stops_reading_is_told_exactly_what_it_missed(served):
    run = served.start_run().split(1, A="control")
    row, sent = run.read(acquisition="x" * 2000), 0  # Wide, so that gRPC's own buffers soon fill.
    with served.client.stream_decisions() as stream:
        for count in (9000, 9000, 9000, 9000):
            run.add([row._replace(start_sample=sent + number) for number in range(count)])
            sent += count
        seen = missed = 0
        while seen < sent:
            batch = next(stream)
            missed += batch.missed
            seen += batch.missed
            assert [read.start_sample for read in batch.decisions] == list(
                range(seen, seen + len(batch.decisions))
            )
            seen += len(batch.decisions)
        assert 0 < missed < sent

        run = served.start_run("next").split(2, A="control")
        run.add([run.read(leaf="")])
        batch = next(stream)
        assert (batch.run_id, len(batch.decisions)) == ("next", 1)
        assert not batch.decisions[0].HasField("probability")


def test_streams_never_take_the_threads_of_other_calls_and_give_their_places_back(served):
    client = served.client
    with ExitStack() as streams:
        for _ in range(MAX_STREAMS):
            streams.enter_context(client.stream_events())
        with pytest.raises(Refused, match="32 streams are open"):
            client.stream_stats()
        assert client.stats().position == "P"

    def has_room(_):
        try:
            with ExitStack() as again:
                return [again.enter_context(client.stream_decisions()) for _ in range(MAX_STREAMS)]
        except Refused:
            return False

    served.start_run()
    client.wait_until(has_room, 60, poll_seconds=0.05)


def test_events_come_in_order_and_a_stream_ends_when_its_time_is_up(served):
    events = served.position.events
    events.emit("early", "before")
    with served.client.stream_events() as stream:
        events.alarm("silence", "no chunk")
        (alarm,) = next(stream).events
    assert (alarm.position, alarm.severity, alarm.kind) == ("P", "error", "silence")
    assert [event.kind for event in served.client.events().events] == ["early", "silence"]
    assert list(served.client.stream_decisions(seconds=0.2)) == []
    with pytest.raises(Refused, match="interval"):
        served.client.stream_stats(0)


def test_skipped_events_and_statistics_are_counted(served):
    events, ended = served.position.events, threading.Event()
    stream = stream_events(lambda: {"P": events}, False, ended)
    next(stream)
    for number in range(1007):
        events.emit("kind", str(number))
    batch = next(stream)
    assert (batch.missed, batch.events[0].message, len(batch.events)) == (7, "7", 1000)

    stream = stream_stats(served.client.stats, 0.1, ended)
    next(stream)
    time.sleep(0.35)
    assert next(stream).missed >= 2


def test_a_wait_never_returns_for_a_run_that_is_over(served):
    client, run = served.client, served.start_run().split(1, A="control")

    def three_reads(stats):
        run.journal.add([run.read()])
        return stats.total.reads == 3

    assert client.wait_until(three_reads, 60, poll_seconds=0).total.reads == 3
    with pytest.raises(WaitTimedOut, match=r"not met in 0\.1 s"):
        client.wait_until(lambda stats: False, 0.1)
    with pytest.raises(RunEnded, match="run run has ended"):
        client.wait_until(lambda stats: stats.run_id == "next" or not served.start_run("next"), 60, 0)
    served.position.state = "idle"
    with pytest.raises(RunEnded):
        client.wait_until(lambda stats: True)
