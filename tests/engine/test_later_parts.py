"""A hurried write keeps a user's last `later` candidates only while they are good."""

import numpy as np
import pytest

from freshrec.engine.query.documents import Publication
from freshrec.ranking.records import NO_SOURCE, VISIT_SECONDS, Profile
from freshrec.synthetic import skewed
from tests.engine.event_streams import feed, trained


@pytest.fixture
def written():
    """A publication that has just written `long` and `short`, who are in a visit."""
    engine = trained([])
    engine.learn(skewed(300, 200, 6000))
    items = engine.catalogue.ids
    rate(engine, "long", *items[:64])
    rate(engine, "short", *items[:20])
    publication = Publication(engine)
    return publication, {name: profile(publication, name) for name in ("long", "short")}


def rate(engine, user, *items, rating=5, after=1.0):
    own = {"user": user, "rating": rating, "ts": engine.now + after}
    return feed(engine, *(own | {"item": item} for item in items))


def profile(publication, user, **options):
    engine = publication.engine
    rows = np.array([engine.users.rows[user]], np.int32)
    return Profile.unpack(publication.users(rows, engine.now, **options)[0].profile)


def sources(profile):
    """For each `later` candidate, the recent items that explain it."""
    steps = ((why & 15, why >> 4) for why in profile.later["why"][:, 0].tolist())
    return [[profile.steps[step] for step in pair if step != NO_SOURCE] for pair in steps]


def test_only_the_later_candidates_are_kept_and_their_reasons_name_the_same_items(written):
    publication, before = written[0], written[1]["long"]
    engine = publication.engine
    rate(engine, "long", engine.catalogue.ids[100])
    hurried, full = profile(publication, "long", hurried=True), profile(publication, "long")
    scored = ["item", "scores"]
    assert (hurried.later[scored] == before.later[scored]).all()
    assert hurried.later.tobytes() != full.later.tobytes()
    left = hurried.steps[:NO_SOURCE]
    assert any(sources(hurried))
    assert sources(hurried) == [[x for x in each if x in left] for each in sources(before)]
    np.testing.assert_equal(hurried._replace(later=None), full._replace(later=None))


@pytest.mark.parametrize(
    ("user", "count", "options"),
    [
        ("short", 1, {}),
        ("long", 5, {}),
        ("long", 1, {"rating": 0.5}),
        ("long", 1, {"after": VISIT_SECONDS}),
    ],
    ids=["a short history", "many new items", "a dislike", "another visit"],
)
def test_they_are_computed_again_where_that_matters(written, user, count, options):
    publication, engine = written[0], written[0].engine
    rate(engine, user, *engine.catalogue.ids[100 : 100 + count], **options)
    np.testing.assert_equal(profile(publication, user, hurried=True), profile(publication, user))


def test_a_user_whose_row_is_given_up_leaves_no_trace(written):
    publication, ring = written[0], written[0]._later._ring
    assert ring.candidates[0].view(np.uint8).any()
    publication.release(np.array([publication.engine.users.rows["long"]], np.int32))
    assert not any(each[:2].view(np.uint8).any() for each in ring[:3])
