import random

import pytest

from linesim.transport.retransmit_queue import RetransmitQueue


@pytest.mark.parametrize("seed", range(5))
def test_every_batch_is_delivered_in_order_despite_loss_and_failed_sends(seed):
    rng, committed = random.Random(seed), []

    def send_batch(batch):
        if rng.random() < 0.9 and int(batch) == len(committed):
            committed.append(int(batch))
        return rng.random() < 0.9

    queue = RetransmitQueue(send_batch)
    for number in range(300):
        queue.append_batch(str(number).encode(), 0)
    for tick in range(5000):
        queue.send_due_batches(tick / 10)
        if rng.random() < 0.7:
            queue.acknowledge_batches(min(len(committed), queue._sent_count), tick / 10)
    assert (committed, len(queue), queue.queued_bytes) == (list(range(300)), 0, 0)
    assert queue.retransmit_count


def test_the_window_limits_sending_and_acknowledgements_prevent_retransmission():
    sent = []
    queue = RetransmitQueue(lambda batch: not sent.append(batch))
    for _ in range(200):
        queue.append_batch(b"x", 0)
    for step in range(20):
        queue.acknowledge_batches(step, step * 0.2)
        queue.send_due_batches(step * 0.2)
    assert (len(sent), queue.retransmit_count) == (64 + 19, 0)


def test_an_acknowledgement_of_an_unsent_batch_is_ignored():
    queue = RetransmitQueue(lambda _: False)
    queue.append_batch(b"x", 0)
    queue.send_due_batches(0)
    queue.acknowledge_batches(1, 0)
    assert len(queue) == 1


def list_lag_increase_times(committed_count_at):
    """Append ten batches per second, and return the times at which `is_lag_increasing` is set."""
    queue, times = RetransmitQueue(lambda _: True, max_lag_increase_s=2), []
    for tick in range(300):
        queue.append_batch(b"x", tick / 10)
        queue.send_due_batches(tick / 10)
        queue.acknowledge_batches(
            min(int(committed_count_at(tick / 10)), queue.next_number), tick / 10
        )
        times += [tick / 10] * queue.is_lag_increasing
    return times


def test_lag_increases_behind_a_slow_stage_but_not_after_an_outage():
    assert 3.8 < list_lag_increase_times(lambda t: 5 * t)[0] < 5
    # This stage is so slow that its first intervals resemble outages.
    assert list_lag_increase_times(lambda t: t / 2)
    assert list_lag_increase_times(lambda t: 10 * min(t, 1) + 20 * max(t - 11, 0)) == []


def test_the_timeout_grows_with_the_bytes_in_flight():
    sent = []
    queue = RetransmitQueue(lambda batch: sent.append(batch) is None)
    for _ in range(8):
        queue.append_batch(bytes(10**6), 0)
    for now_s in (0, 1.3):
        queue.send_due_batches(now_s)
    assert len(sent) == 8
    queue.send_due_batches(1.5)
    assert len(sent) == 16
