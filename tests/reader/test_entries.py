"""A list's entries are JSON whatever the ids and titles hold, and follow the catalogue."""

import json

from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.query import Answer
from freshrec.reader.entries import as_json

ODD = ["50% off", "%b", "%%s", 'a "b", c', "\0", "\\u0000", "né,e"]


def listed(catalogue, item_ids, scores):
    return json.loads(b"[%b]" % as_json(catalogue, Answer(item_ids, scores, "blend")))


def test_ids_and_titles_stay_text():
    catalogue, scores = Catalogue(), [-1e-9 * place for place in range(len(ODD))]
    for text in ODD:
        catalogue.describe(catalogue.row_for(text), text, None)
    wanted = [{"item": x, "score": score, "title": x} for x, score in zip(ODD, scores, strict=True)]
    assert listed(catalogue, ODD, scores) == listed(catalogue, ODD, scores) == wanted
    assert listed(catalogue, [], []) == []


def test_an_entry_follows_its_title():
    catalogue = Catalogue()
    assert listed(catalogue, ["a"], [1.0]) == [{"item": "a", "score": 1.0}]
    for title in "First", "Second", "":
        catalogue.describe(catalogue.row_for("a"), title, None)
        assert listed(catalogue, ["a"], [1.0])[0].get("title", "") == title
