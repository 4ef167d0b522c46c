"""Which shard a user falls to."""

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from freshrec.shard import WHOLE, Shard

IDS = [f"user-{number}" for number in range(4000)]
HASHES = np.array([xxh3_64_intdigest(each.encode()) for each in IDS], np.uint64)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_each_user_falls_to_one_shard_by_id_and_by_hash(count):
    owned = [Shard(count, index).owns_hashes(HASHES) for index in range(count)]
    assert (np.sum(owned, axis=0) == 1).all()
    for index, flags in enumerate(owned):
        assert flags.tolist() == list(map(Shard(count, index).owns, IDS))
        assert flags.mean() == pytest.approx(1 / count, abs=0.03)


def test_a_shard_contains_exactly_those_whose_users_it_owns():
    shards = [Shard(count, index) for count in (1, 2, 3, 4, 6) for index in range(count)]
    for wide in shards:
        for narrow in shards:
            inside = wide.owns_hashes(HASHES)[narrow.owns_hashes(HASHES)].all()
            assert wide.contains(narrow) == inside
    assert all(map(WHOLE.contains, shards))


def test_a_shards_users_spread_over_every_partition():
    partitions = HASHES[Shard(4, 1).owns_hashes(HASHES)] % np.uint64(4)
    assert np.bincount(partitions.astype(int)).min() > 200
