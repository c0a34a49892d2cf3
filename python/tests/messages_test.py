"""Publishing, subscribing and requests, with the blocking client."""

import array
import datetime
import gc
import pickle
import select
import time

import numpy
import pytest
import xrcbus
from conftest import PATIENCE, take, wait_until

GRID = numpy.arange(12, dtype=numpy.int32).reshape(3, 4)
RECORDS = numpy.zeros(2, dtype=[("Open", "f8"), ("O", "i2")])


@pytest.mark.parametrize("transport", ["xrc", "rc", "tcp"])
def test_any_buffer_arrives_as_its_bytes(connect, transport):
    client = connect(transports=transport)
    assert client.info.transport == transport
    messages = client.subscribe("a")
    large = numpy.random.default_rng(1).random(1 << 17)
    cases = [
        (b"", b""), (b"\0\xff", b"\0\xff"), ("caf\xe9", b"caf\xc3\xa9"), (bytearray(b"x"), b"x"),
        (memoryview(b"abcd")[::2], b"ac"), (array.array("H", [1]), b"\1\0"),
        *[(each, each.tobytes()) for each in (
            GRID, GRID.T, GRID[::2, 1:], GRID[:0], RECORDS, numpy.float64(1.5), large,
            numpy.array(["2026-01-31"], dtype="datetime64[ns]"))],
    ]
    for sent, _ in cases:
        client.publish("a", sent)
    assert take(messages, len(cases)) == [expected for _, expected in cases]


def test_a_payload_is_read_only_and_outlives_its_client(client):
    messages = client.subscribe("a")
    samples = numpy.arange(100_000.0)
    kept = []
    for turn in range(30):  # Far more than any window.
        client.publish("a", samples + turn)
        kept.append(numpy.frombuffer(messages.next(PATIENCE).payload))
    client.close()
    gc.collect()
    assert all((each == samples + turn).all() for turn, each in enumerate(kept))
    assert kept[0].flags.aligned and not kept[0].flags.writeable


@pytest.mark.parametrize("transport", ["xrc", "tcp"])
@pytest.mark.parametrize("count", [10, 100_000])
def test_arrays_are_filled_and_read_in_place_and_outlive_both(connect, transport, count):
    client = connect(transports=transport)
    messages = client.subscribe("a")
    samples = numpy.arange(float(count))
    with pytest.raises(ZeroDivisionError), client.claim("a", samples.nbytes) as room:
        dropped = numpy.frombuffer(room)
        raise ZeroDivisionError
    kept = []
    for turn in range(5):
        with client.claim("a", samples.nbytes) as room:
            filled = numpy.add(samples, turn, out=numpy.frombuffer(room))
        message = messages.next(PATIENCE)
        kept.append(numpy.frombuffer(message.view))
        assert message.payload == filled.tobytes() == message.view
        assert type(message.payload) is bytes and "of 80" in repr(message)
    client.close()
    dropped[:] = filled[:] = -1
    assert all((each == samples + turn).all() for turn, each in enumerate(kept))
    assert not kept[0].flags.writeable
    assert transport == "tcp" or kept[0].flags.aligned


def test_a_message_has_all_its_parts(client):
    messages = client.subscribe("a.*")
    before = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=1)
    client.publish("a.\u20ac\udcff", "x", headers=[("A", "1"), ("B", ""), ("A", "2")], reply="r")
    client.publish("a.b", "y", key="event 7")
    client.publish("a.b")
    first, keyed, bare = (messages.next(PATIENCE) for _ in range(3))
    assert (first.subject, first.reply, first.key) == ("a.\u20ac\udcff", "r", None)
    assert dict(first.headers) == {"A": "1", "B": ""} and first.headers.get_all("A") == ["1", "2"]
    assert before <= first.time <= before + datetime.timedelta(seconds=PATIENCE)
    assert keyed.key == "event 7"
    assert (bare.payload, bare.reply, bare.headers, bare.redelivered) == (b"", None, {}, False)
    assert repr(keyed) == "<xrcbus.Message 'a.b' b'y'>"
    client.publish("a.c", headers=first.headers)
    assert messages.next(PATIENCE).headers.pairs == first.headers.pairs
    assert messages.delivered == 4


@pytest.mark.parametrize(("call", "error", "cause"), [
    (lambda c: c.publish("a.*"), ValueError, "wildcards"),
    (lambda c: c.publish(None), TypeError, "subject must be str"),
    (lambda c: c.publish("a", 7), TypeError, "payload must be str, bytes or another buffer"),
    (lambda c: c.publish("a", numpy.array([{}])), TypeError, "Python objects"),
    (lambda c: c.publish("a", bytes(9 << 20)), xrcbus.InvalidArgumentError, "limit"),
    (lambda c: c.publish("a", headers={"A": 1}), TypeError, "header's value"),
    (lambda c: c.publish("a", headers=["AB"]), TypeError, "pairs"),
    (lambda c: c.publish("a", headers={"A": "1\r\nB: 2"}), ValueError, "header"),
    (lambda c: c.subscribe("a.>.b"), ValueError, "last token"),
    (lambda c: c.subscribe("a", on_slow="wait"), ValueError, "on_slow takes one of"),
    (lambda c: c.subscribe("a", cursor="x"), ValueError, "bad cursor"),
    (lambda c: c.subscribe("a", from_="soon"), ValueError, "from takes"),
    (lambda c: c.subscribe("a", "workers"), TypeError, "handler must be a plain function"),
    (lambda c: c.subscribe("a").next(0.01), TimeoutError, "no message came on 'a'"),
    (lambda c: c.subscribe("a").next(float("nan")), ValueError, "not a number"),
    (lambda c: c.subscribe("a").batch(0), ValueError, "one message or more"),
    (lambda c: c.request("nobody"), xrcbus.NoRespondersError, "nobody"),
    (lambda c: c.gather("a", timeout=None), ValueError, "needs a timeout"),
    (lambda c: (c.close(), c.publish("a")), xrcbus.ClosedError, "closed"),
    (lambda c: xrcbus.connect("127.0.0.1:x"), ValueError, "port"),
    (lambda c: xrcbus.connect(spin=-1), ValueError, "spin takes a time"),
    (lambda c: xrcbus.check_subject("a b"), ValueError, "whitespace"),
])
def test_a_mistake_raises_with_its_cause(client, call, error, cause):
    with pytest.raises(error, match=cause):
        call(client)


def test_an_absent_broker_is_a_connection_error(broker):
    broker.stop()
    with pytest.raises(ConnectionError, match=broker.address):
        xrcbus.connect(broker.address, connect_timeout=datetime.timedelta(seconds=1))


def overflow(client, publisher, **options):
    messages = client.subscribe("a", on_slow="drop", max_pending_bytes=16 << 10, **options)
    for number in range(100):
        publisher.publish("a", b"%1000d" % number)
    publisher.flush()
    return messages


def test_a_gap_raises_in_its_place_and_the_next_call_goes_on(connect):
    client = connect()
    messages = overflow(client, connect())
    numbers = []
    with pytest.raises(xrcbus.GapError, match="lost") as gap:
        while True:
            numbers += [int(message.payload) for message in messages.batch(1000, PATIENCE)]
    assert numbers == list(range(100 - gap.value.count)) and messages.lost == gap.value.count
    assert pickle.loads(pickle.dumps(gap.value)).count == gap.value.count
    client.publish("a", "after")
    assert messages.next(PATIENCE).payload == b"after"


def test_on_gap_takes_the_place_of_the_error(connect):
    gaps = []
    messages = overflow(connect(), connect(), on_gap=gaps.append)
    wait_until(lambda: not messages.batch(1000, 0.01) and gaps)
    assert messages.delivered + sum(gaps) == 100


def test_a_subscription_that_the_broker_ends_raises_from_the_loop(connect):
    client = connect()
    messages = client.subscribe("a", on_slow="disconnect", max_pending_bytes=16 << 10, on_gap=id)
    overflow(connect(), connect())
    with pytest.raises(xrcbus.SubscriptionEndedError, match="too slow"):
        for _ in messages:
            pass
    assert not messages.active


def test_an_unread_subscription_is_slow_although_its_client_is_polled(client):
    gaps = []
    unread = client.subscribe("a", on_slow="drop", max_pending_bytes=64 << 10, on_gap=gaps.append)
    read = client.subscribe("a")
    for _ in range(2000):
        client.publish("a", bytes(1000))
        read.next(PATIENCE)
    assert len(unread._queue) < 200
    wait_until(lambda: not unread.batch(1000, 0.01) and unread.delivered + sum(gaps) == 2000)


def test_by_default_an_unread_subscription_loses_nothing(client):
    unread, read = client.subscribe("a", max_pending_bytes=64 << 10), client.subscribe("a")
    sent = [b"%1000d" % number for number in range(2000)]
    for payload in sent:
        client.publish("a", payload)
        read.next(PATIENCE)
    assert take(unread, 2000) == sent


def test_replay_from_the_start_a_cursor_a_time_and_last_values(client):
    live = client.subscribe("a.*")
    client.publish("a.x", "1")
    first = live.next(PATIENCE)
    time.sleep(0.02)
    between = datetime.datetime.now()
    time.sleep(0.02)
    client.publish("a.x", "2")
    client.flush()
    for options, expected in [({"from_": "start"}, [b"1", b"2"]), ({"from_": "last"}, [b"2"]),
                              ({"cursor": first.cursor}, [b"2"]), ({"from_": between}, [b"2"]),
                              ({"from_": datetime.timedelta(hours=1)}, [b"1", b"2"])]:
        seen = []
        with client.subscribe("a.*", on_caught_up=lambda: seen.append("live"), **options) as replay:
            seen += take(replay, len(expected))
            wait_until(lambda: replay.batch(1, 0.01) or replay.caught_up)
        assert seen == [*expected, "live"]


def test_drain_keeps_what_was_on_its_way_and_unsubscribe_does_not(client):
    drained, dropped = client.subscribe("a"), client.subscribe("a")
    for number in range(100):
        client.publish("a", str(number))
    drained.drain()
    dropped.unsubscribe()
    client.publish("a", "late")
    client.flush()
    assert [int(message.payload) for message in drained] == list(range(100))
    assert list(dropped) == []
    with pytest.raises(xrcbus.ClosedError):
        dropped.next()


def test_handlers_run_in_order_inside_poll_and_may_wait(client):
    seen = []
    client.subscribe("a", lambda message: (client.flush(), seen.append(message.subject)))
    client.subscribe("b", lambda message: seen.append(1 / len(message.payload)))
    for subject, payload in ("a", ""), ("b", "x"), ("b", ""), ("a", ""):
        client.publish(subject, payload)
    assert client.poll(PATIENCE, max_handlers=1) == 1
    with pytest.raises(ZeroDivisionError):
        while True:
            client.poll(PATIENCE)
    client.drain()
    assert seen == ["a", 1, "a"] and client.closed


def test_a_loop_of_ones_own_can_wait_on_the_client(connect):
    client = connect()
    messages = client.subscribe("a")
    client.fileno()
    connect().publish("a", "x")
    while not (batch := messages.batch(10, 0)):
        assert select.select([client], [], [], PATIENCE)[0]
    assert [message.payload for message in batch] == [b"x"]


def test_requests_in_flight_and_gathered(connect, program):
    for name in "12":
        responder = program(f"""
            with xrcbus.connect(ADDRESS) as client:
                requests = client.subscribe("ask")
                print("ready")
                for request in requests:
                    client.respond(request, request.payload, headers={{"By": "{name}"}})
            """)
        assert responder.stdout.readline() == "ready\n"
    client = connect()
    assert client.request("ask", GRID, timeout=PATIENCE).payload == GRID.tobytes()
    pending = [client.request_async("ask", str(n), timeout=PATIENCE) for n in range(2000)]
    wait_until(pending[-1].done)
    assert [int(each.result().payload) for each in pending] == list(range(2000))
    answers = client.gather("ask", replies=2, timeout=PATIENCE)
    assert sorted(answer.headers["By"] for answer in answers) == ["1", "2"]

    client.subscribe("silent")
    assert client.gather("silent", timeout=0.05) == []
    with pytest.raises(xrcbus.TimeoutError, match="silent"):
        client.request("silent", timeout=0.05)
    del pending
    gc.collect()
    assert len(client._routes) == 2  # Events, and the subscription.


def test_stats_and_options(connect):
    client = connect(name="probe", transports=["rc"], spin="10us", reconnect_timeout=float("inf"))
    assert [each["transport"] for each in client.stats()["clients"] if each["name"] == "probe"] == [
        "rc"]
    assert client.info.max_payload == 8 << 20 and xrcbus.__version__.count(".") == 2
