"""A log with `shown` events, and a count of it that shares nothing with the engine."""

import random
from collections import Counter, defaultdict

SHELVES = {
    "home": {"variants": {"present": {"external": True}, "ours": {}}},
    "cart": {"variants": {"a": {}, "b": {"method": "later"}, "c": {"method": "popular"}}},
}
TYPES = "click", "click", "purchase", "dislike", "impression"
START = 1.7e9


def log(seed, length, users=40, items=30, prefix="u"):
    """Showings and interactions, among merges, erasures and events that are sent again."""
    draw, events, generations = random.Random(seed), [], Counter()
    for number in range(length):
        person, kind = draw.randrange(users), draw.random()
        event = {
            "user": f"{prefix}{person}-{generations[person]}",
            "ts": START + number,
            "id": f"{prefix}{number}",
        }
        if kind < 0.6:
            shelf = draw.choice(list(SHELVES))
            variants = list(SHELVES[shelf]["variants"])
            variant = variants[(person + (draw.random() < 0.02)) % len(variants)]
            listed = [f"i{n}" for n in draw.choices(range(items), k=draw.randrange(6))]
            event |= {"op": "shown", "shelf": shelf, "variant": variant, "items": listed}
        elif kind < 0.96:
            event |= {"item": f"i{draw.randrange(items)}", "type": draw.choice(TYPES)}
        elif kind < 0.975:
            event = draw.choice([each for each in events[-20:] if "items" in each] or [None])
        elif kind < 0.99:
            other = (person + 1) % users
            event |= {"op": "merge", "into": f"{prefix}{other}-{generations[other]}"}
            generations[person] += 1
        else:
            event["op"] = "forget"
            generations[person] += 1
        events += [event] * bool(event)
    return events


def count(events):
    """By shelf and variant: users, lists, lists taken from, and each type's three counts."""
    people, accounts, ids, erased = defaultdict(dict), {}, set(), set()
    for event in events:
        user, op = event["user"], event.get("op")
        while user in accounts:
            user = accounts[user]
        if event["id"] in ids or user in erased:
            continue
        ids.add(event["id"])
        if op == "shown":
            own = people[user].setdefault(event["shelf"], _entry(event))
            own["lists"].append({"taken": False})
            own["items"] |= dict.fromkeys(event["items"], (event["ts"], own["lists"][-1]))
        elif op == "forget":
            people.pop(user, None)
            erased.add(user)
        elif op == "merge":
            accounts[user] = event["into"]
            for shelf, given in people.pop(user, {}).items():
                own = people[event["into"]]
                own[shelf] = _joined(own[shelf], given) if shelf in own else given
        elif event["type"] != "impression":
            for own in people[user].values():
                shown = own["items"].get(event["item"])
                own["done"].append((event["type"], bool(shown)))
                if shown and event["type"] != "dislike":
                    shown[1]["taken"] = True
    totals = defaultdict(Counter)
    for shelves in people.values():
        for shelf, own in shelves.items():
            total = totals[shelf, own["variant"]]
            total.update(users=1, lists=len(own["lists"]))
            total["taken"] += sum(each["taken"] for each in own["lists"])
            total.update((kind, "users") for kind in {kind for kind, _ in own["done"]})
            total.update((kind, "events") for kind, _ in own["done"])
            total.update((kind, "on_shown") for kind, shown in own["done"] if shown)
    return {key: +total for key, total in totals.items()}


def _entry(event):
    return {"since": event["ts"], "variant": event["variant"], "lists": [], "items": {}, "done": []}


def _joined(*both):
    first, second = sorted(both, key=lambda each: each["since"])
    shown = sorted([*first["items"].items(), *second["items"].items()], key=lambda each: each[1][0])
    sums = {name: first[name] + second[name] for name in ("lists", "done")}
    return first | sums | {"items": dict(shown)}


def counted(reports):
    """The same, read from reports."""
    totals = {}
    for report in reports:
        for name, variant in report["variants"].items():
            total = Counter(users=variant["users"], lists=variant["lists"])
            total["taken"] = round((variant["click_through"] or 0) * variant["lists"])
            for kind, own in variant["types"].items():
                total.update({(kind, each): own[each] for each in ("users", "events", "on_shown")})
            if variant["users"]:
                totals[report["shelf"], name] = +total
    return totals
