"""The gate, the rates and the flags, without a server."""

import asyncio
import random
from collections import Counter

import pytest

from cli.options import UsageError
from cli.serve import read_settings
from engines import BusyError
from hosting.admission import Admission, TooManyRequestsError
from hosting.counters import Counters
from hosting.limits import OFF, Limits
from hosting.rates import MAX_VISITORS, Rates
from server.addresses import visitor_at


def gate(**limits):
    counters = Counters()
    return Admission(Limits(**{"requests_per_minute": OFF, **limits}), counters, public=True), counters


def positions(tickets):
    return [ticket.progress and ticket.progress.position for ticket in tickets]


def test_the_line_is_in_order_but_passes_over_a_visitor_at_their_share():
    admission, _ = gate(running_requests=3, visitor_places=2)
    ann = admission.admit("ann", 3)
    others = [*admission.admit("bob"), *admission.admit("cy"), *admission.admit("dee")]
    assert positions(ann + others) == [None, None, 1, None, 2, 3]
    others[0].leave()
    assert positions([ann[2], *others[1:]]) == [1, None, 2]
    ann[0].leave()
    assert positions([ann[2], others[2]]) == [None, 1]


def test_a_visitor_gets_neither_every_place_nor_the_whole_line():
    admission, counters = gate(running_requests=2, waiting_requests=4)
    assert positions(admission.admit("ann")[0] for _ in range(3)) == [None, 1, 2]
    with pytest.raises(TooManyRequestsError):
        admission.admit("ann")
    assert positions(admission.admit(name)[0] for name in ("bob", "cy", "dee")) == [None, 3, 4]
    with pytest.raises(BusyError, match="the queue is full"):
        admission.admit("eve")
    assert (counters.refusals["share"], counters.refusals["full"]) == (1, 1)


def test_four_columns_are_one_request_and_a_refusal_costs_nothing():
    admission, _ = gate(running_requests=4, waiting_requests=0, requests_per_minute=2)
    first = admission.admit("ann", 4)
    assert positions(first) == [None, None, None, 1]
    with pytest.raises(BusyError, match="running or waiting"):
        admission.admit("ann", 4)
    for ticket in first:
        ticket.leave()
    admission.admit("ann")
    with pytest.raises(TooManyRequestsError, match="2 a minute"):
        admission.admit("ann")


def test_a_request_that_waits_for_a_load_lends_its_place_but_still_counts():
    admission, _ = gate(running_requests=1, waiting_requests=2)
    [loading] = admission.admit("ann")
    with loading.aside():
        others = [*admission.admit("bob"), *admission.admit("cy")]
        assert positions(others) == [None, 1]
        with pytest.raises(BusyError, match="the queue is full"):
            admission.admit("dee")
    assert positions([loading, *others]) == [1, None, 2]


def test_a_request_with_many_replies_lets_others_in_between():
    admission, _ = gate(running_requests=1)
    order = []

    async def reply(ticket, name):
        async with ticket.slot():
            order.append(name)
            await asyncio.sleep(0)

    async def both():
        with admission.admit("ann")[0] as many, admission.admit("bob")[0] as one:
            await asyncio.gather(*(reply(many, "ann") for _ in range(3)), reply(one, "bob"))

    asyncio.run(both())
    assert order == ["ann", "bob", "ann", "ann"]


@pytest.mark.parametrize("seed", range(10))
def test_places_are_neither_overbooked_nor_lost_whenever_requests_are_cancelled(seed):
    chance, running, peaks = random.Random(seed), Counter(), set()
    admission, counters = gate(running_requests=5, visitor_places=2, waiting_requests=8)

    async def reply(ticket, visitor):
        async with ticket.slot():
            running[visitor] += 1
            peaks.add((running.total(), running[visitor]))
            try:
                for _ in range(chance.randrange(40)):
                    await asyncio.sleep(0)
            finally:
                running[visitor] -= 1

    async def request(ticket, visitor):
        if chance.random() < 0.3:
            with ticket.aside():
                await asyncio.sleep(0)
        async with asyncio.TaskGroup() as replies:
            for _ in range(chance.randrange(4)):
                replies.create_task(reply(ticket, visitor))

    async def crowd():
        tasks = []
        for _ in range(300):
            visitor = chance.choice("abcd")
            try:
                [ticket] = admission.admit(visitor)
            except BusyError:
                pass
            else:
                tasks.append(ticket.start(request(ticket, visitor)))
            if chance.random() < 0.3:
                chance.choice(tasks[-8:]).cancel()
            for _ in range(chance.randrange(4)):
                await asyncio.sleep(0)
        await asyncio.wait(tasks)
        assert [task.exception() for task in tasks if not task.cancelled() and task.exception()] == []

    asyncio.run(crowd())
    assert tuple(map(max, zip(*peaks, strict=True))) == (5, 2)
    assert (counters.slots_taken, counters.queued) == (0, 0)


def test_a_rate_allows_a_burst_and_comes_back_evenly():
    now = 1000.0
    rates = Rates(7, lambda: now)
    assert [rates.charge("ann") for _ in range(7)] == [0] * 7
    wait = rates.charge("ann")
    assert wait == pytest.approx(60 / 7)
    assert rates.charge("bob") == 0
    now += wait
    assert rates.charge("ann") == 0
    assert rates.charge("ann") > 0


def test_rates_forget_the_idle_and_are_bounded():
    now = 0.0
    rates = Rates(60, lambda: now)
    for visitor in range(MAX_VISITORS + 100):
        rates.charge(str(visitor))
    assert len(rates) == MAX_VISITORS
    now += 2
    rates.charge("ann")
    assert len(rates) == 1


def test_an_address_names_its_subscriber():
    assert visitor_at("2001:db8:1:2::1") == visitor_at("2001:DB8:1:2:ffff::9") != visitor_at("2001:db8:1:3::1")
    assert visitor_at("::ffff:192.0.2.1") == visitor_at("192.0.2.1") != visitor_at("::ffff:192.0.2.2")
    assert visitor_at("x" * 5000) == visitor_at("")


@pytest.mark.parametrize(
    ("arguments", "environment", "rate"),
    [
        ("", {}, OFF),
        ("--rate-limit 5", {}, 5),
        ("--share", {}, 60),
        ("--host 0.0.0.0", {}, 60),
        ("", {"SPACE_ID": "a/b"}, 60),
        ("", {"TERRARIUM_TRUSTED_PROXY": "127.0.0.1, 10.1.2.3/8"}, 60),
        ("--share", {"TERRARIUM_RATE_LIMIT": "OFF"}, OFF),
    ],
)
def test_the_rate_is_on_when_the_server_is_public(arguments, environment, rate):
    settings = read_settings(arguments.split(), environment)
    assert settings.limits.traffic(public=not settings.private).requests_per_minute == rate


def test_each_flag_sets_its_limit():
    flags = "--upload-limit 1MB --body-limit 5kb --token-limit 1 --running-limit 2 --waiting-limit 0 --wait-seconds 3"
    assert read_settings(flags.split(), {"TERRARIUM_VISITOR_LIMIT": "4"}).limits == Limits(
        upload_bytes=1_000_000,
        body_bytes=5000,
        reply_tokens=1,
        running_requests=2,
        waiting_requests=0,
        wait_seconds=3,
        visitor_places=4,
    )


@pytest.mark.parametrize(
    "flag",
    ["--trusted-proxy=*", "--trusted-proxy=0.0.0.0/0", "--trusted-proxy=nginx", "--rate-limit=-1", "--running-limit=0"],
)
def test_a_bad_limit_is_named(flag):
    with pytest.raises(UsageError, match=f"{flag.partition('=')[0]} must be"):
        read_settings([flag], {})
