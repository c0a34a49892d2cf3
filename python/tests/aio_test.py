"""The asyncio client."""

import asyncio
import functools
import signal

import pytest
import xrcbus.aio
from conftest import PATIENCE, left_for_the_next_worker


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), PATIENCE), debug=True)
    return run


@in_loop
async def test_tasks_publish_and_iterate(broker):
    async with xrcbus.aio.connect(broker.address, transports="xrc") as client:
        async def read(messages):
            return [int(message.payload) async for message in messages]

        readers = [asyncio.create_task(read(await client.subscribe("a"))) for _ in range(2)]
        for number in range(5000):
            await client.publish("a", b"%2000d" % number)
        await client.flush()
        assert (await client.stats())["published"] == 5000
        await client.drain()
        assert await asyncio.gather(*readers) == [list(range(5000))] * 2


@in_loop
async def test_timeouts_and_cancelled_waits_lose_nothing(broker):
    client = await xrcbus.aio.connect(broker.address)
    messages = await client.subscribe("a")
    assert await messages.batch(5, 0) == []
    with pytest.raises(xrcbus.TimeoutError):
        await messages.next(0.01)
    for number in range(50):
        waiting = asyncio.create_task(messages.next())
        await client.publish("a", str(number))
        for _ in range(number % 5):
            await asyncio.sleep(0)
        message = await messages.next() if waiting.cancel() else waiting.result()
        assert int(message.payload) == number
    waiting = asyncio.create_task(messages.next())
    await asyncio.sleep(0)
    await client.close()
    with pytest.raises(xrcbus.ClosedError):
        await waiting


@in_loop
async def test_requests_run_side_by_side(broker):
    async with xrcbus.aio.connect(broker.address) as client:
        async def serve(requests):
            async for request in requests:
                await client.respond(request, request.payload)

        server = asyncio.create_task(serve(await client.subscribe("ask", queue="w")))
        answers = await asyncio.gather(*[client.request("ask", str(number), timeout=PATIENCE)
                                         for number in range(300)])
        assert [int(answer.payload) for answer in answers] == list(range(300))
        assert len(await client.gather("ask", replies=1, timeout=PATIENCE)) == 1
        with pytest.raises(xrcbus.NoRespondersError):
            await client.request("nobody")
        await client.subscribe("silent")
        with pytest.raises(TimeoutError):
            await client.request("silent", timeout=0.05)
    await server


@in_loop
async def test_a_publisher_waits_for_room_in_order_while_the_loop_runs(broker):
    async with xrcbus.aio.connect(broker.address) as client:
        messages = await client.subscribe("a", on_slow="block", stall_timeout=0)
        sent = 0
        with pytest.raises(xrcbus.TimeoutError):
            while True:
                await client.publish("a", b"%10000d" % sent, timeout=0.2)
                sent += 1
        waiting = asyncio.gather(*[client.publish("a", b"%10000d" % (sent + more))
                                   for more in range(20)])
        assert [int((await messages.next()).payload) for _ in range(sent + 20)] == list(
            range(sent + 20))
        await waiting


@in_loop
async def test_a_crash_raises_a_gap_and_giving_up_an_error(broker):
    events = []
    patient = await xrcbus.aio.connect(broker.address, on_event=events.append)
    hasty = await xrcbus.aio.connect(broker.address, reconnect_timeout=0)
    waits = [asyncio.create_task((await client.subscribe("a")).next())
             for client in (patient, hasty)]
    await asyncio.to_thread(broker.restart, signal.SIGKILL)
    with pytest.raises(xrcbus.GapError):
        await waits[0]
    with pytest.raises(xrcbus.Error, match="lost the connection"):
        await waits[1]
    assert events[0].kind == "disconnected"
    await patient.close()


@pytest.mark.parametrize(("end", "left"), [("returns", "3"), ("raises", "23"),
                                           ("is cancelled", "23")])
def test_a_job_is_done_only_if_its_task_ends_well(broker, client, end, left):
    async def work(jobs):
        await asyncio.wait_for(jobs.next(), PATIENCE)
        async for _ in jobs:
            if end == "is cancelled":
                asyncio.current_task().cancel()
            await asyncio.sleep(0)
            assert end == "returns"
            return

    async def main():
        async with xrcbus.aio.connect(broker.address) as worker:
            jobs = await worker.subscribe("job", queue="w")
            for number in "123":
                await worker.publish("job", number)
            await worker.flush()
            await asyncio.gather(work(jobs), return_exceptions=True)

    asyncio.run(main())
    assert left_for_the_next_worker(client) == list(left)


@in_loop
async def test_a_coroutine_cannot_be_on_gap(broker):
    async with xrcbus.aio.connect(broker.address) as client:
        with pytest.raises(TypeError, match="plain function"):
            await client.subscribe("a", on_gap=asyncio.sleep)


@in_loop
async def test_claims_wait_for_room(broker):
    async with xrcbus.aio.connect(broker.address) as client:
        messages = await client.subscribe("a")
        sizes = [10, 2_000_000] * 10
        for mark, size in enumerate(sizes):
            async with client.claim("a", size) as room:
                room[:] = bytes([mark]) * size
        for mark, size in enumerate(sizes):
            assert (await messages.next(PATIENCE)).view == bytes([mark]) * size
