"""The demo's film site: invented titles, planted tastes and trends that come and go."""

from collections.abc import Sequence

import numpy as np

from freshrec.events.batch import Batch, ItemUpdate, Op
from freshrec.synthetic import draws
from freshrec.synthetic.draws import DAY, END

# A title is one opening and one noun of its genre, so a list's taste shows at a glance.
_GENRES = {
    "sci-fi": "Orbit Nebula Android Starship Wormhole Reactor Asteroid Satellite",
    "crime": "Alibi Heist Informant Verdict Ransom Stakeout Getaway Detective",
    "romance": "Courtship Serenade Honeymoon Sweetheart Bouquet Elopement Waltz Valentine",
    "horror": "Crypt Haunting Seance Ghoul Cellar Banshee Coffin Scarecrow",
    "comedy": "Mix-Up Prank Fiasco Hiccup Caper Blunder Shindig Pratfall",
    "western": "Canyon Stagecoach Sheriff Saloon Prairie Lasso Rodeo Homestead",
    "fantasy": "Dragon Sorcerer Griffin Amulet Goblin Spellbook Citadel Wyvern",
    "nature": "Glacier Reef Rainforest Migration Tundra Estuary Albatross Savanna",
}
_OPENINGS = "Copper Velvet Tuesday Borrowed Paper Ninth Crooked Amber Northern Marble"
_OFFERS = 6
_LEAVING = 3.0  # the pull of leaving a list without a click


class DemoWorld:
    """Users "u0", "u1", ... and films "i0", "i1", .... User n most likes genre n % 8."""

    label = "synthetic data: invented users, films and ratings"

    def __init__(self, *, users: int = 1_500, seed: int = 0) -> None:
        self._rng = rng = np.random.default_rng(seed)
        genres = list(_GENRES)
        titles = [
            rng.permutation([f"The {a} {b}" for a in _OPENINGS.split() for b in nouns.split()])
            for nouns in _GENRES.values()
        ]
        self._titles = [str(title) for across in zip(*titles, strict=True) for title in across]
        items = len(self._titles)
        self._tags = [(genres[item % len(genres)], "synthetic") for item in range(items)]
        self._user_ids, self._item_ids = draws.names("u", users), draws.names("i", items)
        self._quality = rng.normal(0, 0.4, items)
        self._generosity = rng.normal(0, 0.3, users)
        self._liking = rng.normal(-0.4, 0.4, (users, len(genres)))
        self._tastes = np.stack([np.arange(users), rng.integers(len(genres), size=users)], 1)
        self._tastes %= len(genres)
        self._liking[np.arange(users), self._tastes[:, 1]] = 0.5
        self._liking[np.arange(users), self._tastes[:, 0]] = 0.9
        # Each film flares up again and again, on a period of its own from an hour to two months.
        self._periods = np.exp(rng.uniform(np.log(3_600), np.log(60 * DAY), items))
        self._phases = rng.random(items)

    def catalogue(self, time: float) -> Batch:
        """An `item` event for every film, with its title, tags, year and length."""
        count = len(self._titles)
        ops: dict[int, Op] = {
            n: ItemUpdate(
                title, tags, attrs={"year": 1970 + n * 23 % 55, "minutes": 80 + n * 37 % 71}
            )
            for n, (title, tags) in enumerate(zip(self._titles, self._tags, strict=True))
        }
        numbers = np.full(count, np.nan), np.zeros(count), np.full(count, float(time))
        return Batch(
            [""] * count, self._item_ids.tolist(), *numbers, np.zeros(count, np.uint64), ops
        )

    def events(self, count: int, start: float, end: float) -> Batch:
        """`count` new clicks, likes and ratings between two times. Call it again to go on."""
        rng, genres = self._rng, len(_GENRES)
        if count == 0:
            return self.catalogue(start)[:0]
        visit, times = draws.visits(rng, count, 4, start, end)
        user = draws.zipf_ranks(rng, count, len(self._user_ids), head=150)[visit]
        mood = self._tastes[user, (rng.random(count) < 0.25).astype(np.int64)[visit]]
        genre = np.where(rng.random(count) < 0.15, rng.integers(genres, size=count), mood)
        offered = draws.in_group(rng, genre.repeat(_OFFERS), genres, len(self._titles))
        offered = offered.reshape(count, _OFFERS)
        cycle = (times[:, None] / self._periods[offered] + self._phases[offered]) % 1
        pull = 5 * np.exp(-8 * cycle) + rng.gumbel(size=offered.shape)
        item = offered[np.arange(count), pull.argmax(axis=1)]
        score = 3.2 + self._generosity[user] + self._quality[item] + self._liking[user, genre]
        score += rng.normal(0, 0.4, count)
        rated = rng.random(count) < 0.5
        ratings = np.where(rated, draws.stars(score), np.nan)
        weights = np.where(~rated & (score > 4.6), 2.0, 1.0)
        return draws.interactions(
            self._user_ids[user], self._item_ids[item], times, ratings, weights
        )

    def visitors(self) -> list[str]:
        """Every user, in a random order."""
        return list(map(str, self._rng.permutation(self._user_ids)))

    def react(self, user_id: str, listed: Sequence[str]) -> list[tuple[str, str]]:
        """What a user does with a list, as (item, type): nothing, a click, or also a purchase.

        It rests on their planted taste, the films' quality and the places in the list. An item
        from outside this world is passed over.
        """
        rng, user = self._rng, int(user_id[1:])
        places, items = np.nonzero(np.array(listed, object)[:, None] == self._item_ids)
        appeal = self._liking[user, items % len(_GENRES)] + self._quality[items]
        pull = np.append(2 * appeal - np.log1p(places), _LEAVING)
        choice = (pull + rng.gumbel(size=len(pull))).argmax()
        if choice == len(items):
            return []
        buys = appeal[choice] + rng.logistic(scale=0.5) > 1
        return [(listed[places[choice]], kind) for kind in ("click", "purchase")[: 1 + buys]]

    def history(self, events: int = 30_000, *, end: float = END, days: float = 30) -> Batch:
        """The catalogue, then `events` events over the days before `end`."""
        start = end - days * DAY
        return Batch.join([self.catalogue(start), self.events(events, start, end)])


def demo(events: int = 30_000, *, seed: int = 0, end: float = END) -> Batch:
    """The history of a new `DemoWorld`. Keep a world of your own to go on with live events."""
    return DemoWorld(seed=seed).history(events, end=end)
