from hypothesis import given, settings
from hypothesis import strategies as st

from vft.spec import Bucket
from vft_trainer.data.micro_batches import micro_batch_rounds

STILL, SHORT, LONG = BUCKETS = [Bucket(frames=frames, height=16, width=16) for frames in (1, 9, 17)]
OPERATIONS = {str(bucket): bucket.frames for bucket in BUCKETS}


def rounds_of(buckets, size, replicas):
    return micro_batch_rounds([(bucket, ()) for bucket in buckets], size, replicas, OPERATIONS)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(BUCKETS), min_size=1, max_size=24), st.integers(1, 3), st.integers(1, 4))
def test_micro_batches_have_one_bucket_and_are_the_same_for_any_number_of_replicas(buckets, size, replicas):
    rounds = rounds_of(buckets, size, replicas)
    batches = [slots for each in rounds for slots in each if slots]
    assert sorted(slot for slots in batches for slot in slots) == list(range(len(buckets)))
    assert all(len(slots) <= size and len({buckets[slot] for slot in slots}) == 1 for slots in batches)
    assert sorted(batches) == sorted(slots for (slots,) in rounds_of(buckets, size, 1))
    assert all(all(each) for each in rounds[:-1])


def test_replicas_get_like_costs_in_each_round_and_in_all():
    buckets = [LONG, STILL, LONG, STILL, SHORT, LONG, STILL, SHORT]
    frames = [[buckets[slot].frames for (slot,) in each] for each in rounds_of(buckets, 1, 2)]
    assert frames == [[17, 17], [17, 9], [1, 9], [1, 1]]
