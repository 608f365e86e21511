"""When two requests are the same: what may move, and all that must not."""

import itertools
import json
import random
import re
import uuid
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.model_apis import Bedrock, Chat

from nofluke.wire.bodies import Body
from nofluke.wire.differences import difference
from nofluke.wire.matching import Folders, Matcher, Past
from nofluke.wire.rewriting import rewritten
from nofluke.wire.sent import Describer, Outgoing
from nofluke.wire.times import Now

THEN = datetime(2027, 3, 9, 9, 4, 5, 120001, UTC)
HERE = Folders("/home/ci/app", "/tmp", "/tmp")
THERE = Folders("/var/t/base-1/app", "/var/t", "/private/var/t")
A, B, C = (str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in range(3))
SPELLINGS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%A, %B %d, %Y", "%a %d %b %Y", "%B %Y", "%c"),
    *("%H:%M", "%I:%M %p", "%Y-%m-%dT%H:%M:%S.%f%z", "%Y%m%d_%H%M%S", "%Y\u5e74%m\u6708%d\u65e5"),
]
MOMENTS = st.datetimes(datetime(2026, 1, 1), datetime(2029, 1, 1), timezones=st.just(UTC))
WORDS = st.text(st.sampled_from('ab \n"\\.(1'), max_size=12)


def sent(text, at=THEN, skew=0):
    now = Now(((at.timestamp() - 1, at.timestamp() + 1),), skew=skew)
    return Describer().describe(Outgoing("http://h/chat/completions", (), {"prompt": text}), now)


def matcher(old, folders=HERE, made_up=(), ignore=()):
    past = Past(HERE, made_up, lambda text: any(text in each for each in old.texts))
    return Matcher(past, folders, ignore)


def same(old, new, now=THEN, then=THEN, *, is_replayed=False, skew=0, **options):
    old = replace(sent(old, then), is_replayed=is_replayed)
    return matcher(old, **options).accept(old, sent(new, now, skew))


@given(MOMENTS, MOMENTS, st.sampled_from(SPELLINGS), st.integers(-22, 28))
def test_each_trials_own_now_matches_in_any_zone(then, now, spelling, half_hours):
    zone = timezone(timedelta(minutes=30 * half_hours))
    old, new = (f"It is {each.astimezone(zone):{spelling}}." for each in (then, now))

    assert same(old, new, now, then)


@given(MOMENTS, st.sampled_from(SPELLINGS), st.integers(1, 600), st.integers(-48, 48))
def test_a_time_that_the_change_shifts_differs(then, spelling, seconds, hours):
    now = then + timedelta(seconds=seconds)
    old, true, new = (f"{each:{spelling}}" for each in (then, now, now + timedelta(hours=hours)))
    near = (f"{now + timedelta(seconds=slack):{spelling}}" for slack in (-3, 1))
    is_midnight = (now - timedelta(seconds=3)).day != (now + timedelta(seconds=1)).day

    if new not in (old, *near) and not is_midnight:
        assert same(old, new, now, then, is_replayed=True) == (new == true)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Ends on 2027-03-01.", "Ends on 2027-04-14."),
        ("Ends on 15 March 2027.", "Ends on 15 April 2027."),
        ("Today is 2027-03-09.", "Today is 2027/04/14."),
        ("Today is 2027-03-09.", "Today is 2027-4-14."),
        ("Today is Tuesday.", "Today is Wed."),
        ("Today is 09/03/2027.", "Today is 04/14/2027."),
        ("It is 09:04+00:00.", "It is 10:04+01:00."),
        ("Refund 9 items.", "Refund 14 items."),
        ("It took 0.12345678 s.", "It took 0.87654321 s."),
        ("Order 10000001.", "Order 29999992."),
        ("Prompt 3f2a9c1b7d4e.", "Prompt 3f2a9c1b7d4f."),
        ("Call get_customer_details.", "Call put_supplier_invoice."),
        (f"{A} {A}", f"{B} {C}"),
        (f"{A} {B}", f"{C} {C}"),
        (f"{A} {A}", f"{A} {B}"),
        (f"{A} {B}", f"{B} {A}"),
        ("Read /home/ci/app/a.txt", "Read /var/t/base-1/app/b.txt"),
        ("Read /home/ci/apple", "Read /var/t/base-1/apple"),
    ],
)
def test_what_only_looks_like_noise_differs(old, new):
    assert not same(old, new, THEN + timedelta(days=36), folders=THERE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"{A} and {A}", f"{B} and {B}"),
        (rf"id:\n{A[:8]}", rf"id:\n{B[:8]}"),
        (f"agents-sdk:run:{A.replace('-', '')}", f"agents-sdk:run:{B.replace('-', '')}"),
        ("call_Xk29-dPq_81LmZr0aa", "call_9fT_wQe-55NbVc7xyz"),
        ("Read /home/ci/app/a.txt", "Read /var/t/base-1/app/a.txt"),
        ("In /tmp/job_ab12cd_4/x", "In /var/t/job_zz9y8x7w/x"),
        ("/tmp/pytest-of-a/pytest-0/test_x10", "/var/t/pytest-of-b/pytest-7/popen-gw1/test_x1"),
    ],
)
def test_made_up_ids_and_folders_match(old, new):
    assert same(old, new, folders=THERE)


def test_after_a_replay_only_what_moved_in_it_may_move():
    assert same(f"{A} {B}", f"{C} {B}", is_replayed=True, made_up=[A])
    assert not same(f"{A} {B}", f"{A} {C}", is_replayed=True, made_up=[A])


def test_an_edit_to_a_frozen_clock_differs():
    dates = ("2027-03-09", "2027-03-10", THEN + timedelta(days=1))

    assert same(*dates, is_replayed=True) and not same(*dates, is_replayed=True, skew=86400)


def test_an_id_stands_for_the_same_one_in_every_request():
    one = matcher(sent(A))

    assert one.accept(sent(f"a {A}"), sent(f"a {B}")) and one.ids == {A: B}
    assert not any(one.accept(sent(f"b {A}"), sent(f"b {other}")) for other in (A, C))


@given(WORDS, WORDS, WORDS, WORDS)
@example("took ", "1.5", "11", " s")
@example("\n ", "", "1", "")
def test_an_edit_beside_what_moves_differs_and_a_suggested_pattern_mends_it(lead, old, new, tail):
    before = sent(f"2027-03-09 {A} | {lead}{old}{tail} | /home/ci/app")
    after = sent(f"2027-03-10 {B} | {lead}{new}{tail} | /var/t/base-1/app", THEN + timedelta(1))

    assert matcher(before, THERE).accept(before, after) == (old == new)
    if old != new and (pattern := difference(1, matcher(before, THERE), [before], after).ignore):
        assert matcher(before, THERE, ignore=[pattern]).accept(before, after)
        assert not re.search(pattern, "Some other prompt, for 30 days")


@given(st.lists(st.integers(0, 100), max_size=8), st.sampled_from([Chat(), Bedrock()]))
def test_an_id_is_rewritten_however_a_stream_splits_it(cuts, api):
    text = f'Saved "{A}" in /home/ci/app/x, not /home/ci/apple. {A}'
    edges = [0, *sorted(cuts), len(text)]
    pieces = [text[start:end] for start, end in itertools.pairwise(edges)]
    events = [
        {"choices": [{"index": 0, "delta": {"content": piece}}]}
        if isinstance(api, Chat)
        else ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}})
        for piece in pieces
    ]
    stream, body = b"".join(map(api.framed, events)), Body(api.stream_type)

    body.add(rewritten(stream, api.stream_type, {A: B}, {"/home/ci/app": "/b"}))

    assert body.whole(has_no_message=False).text == f'Saved "{B}" in /b/x, not /home/ci/apple. {B}'
    assert rewritten(stream, api.stream_type, {C: B}, {}) == stream


def test_only_the_order_that_a_model_sees_matters():
    def texts(body):
        found = Describer().describe(Outgoing("http://h", (), json.loads(body)), Now(()))
        return found.places, found.texts

    assert texts('{"a": 1, "b": {"c": 1, "d": 2}}') == texts('{"b": {"d": 2, "c": 1}, "a": 1}')
    for key in ("properties", "args"):
        assert texts(f'{{"{key}": {{"c": 1, "d": 2}}}}') != texts(
            f'{{"{key}": {{"d": 2, "c": 1}}}}'
        )
    assert texts('{"a": {"b": 1}}') != texts('{"a.b": 1}') and texts('{"a": []}') != texts(
        '{"a": {}}'
    )
