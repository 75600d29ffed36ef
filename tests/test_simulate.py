import math
import random

import numpy as np
import pytest

from galaxy_rf_destinations.replay.scheduler import ATTEMPT_FIELDS, Cluster, start_times

HOUR = 3600


def starts(rows, cluster, backfill):
    """Rows are submitted, walltime, memory, cores and seconds."""
    return start_times(np.array(rows, ATTEMPT_FIELDS), cluster, backfill=backfill).tolist()


@pytest.mark.parametrize(("backfill", "d_starts"), [(False, 12), (True, 4)])
def test_the_papers_example(backfill, d_starts):
    """Section 2.7, in hours, on 12 cores. C and D arrive at 4, when A has run for 4 and B for 2.

    B ends at 10, which frees 4 cores beside the 2 idle ones, so C starts then and fills the node. First in first out,
    D waits for A to end at 12: 8 h, as the paper says. With backfill it takes the idle cores at once.
    """
    a, b, c, d = (0, 12, 0, 6, 12), (2, 8, 0, 4, 8), (4, 12, 0, 6, 12), (4, 0.5, 0, 2, 0.5)
    assert starts([a, b, c, d], Cluster(1, 12, 64 * 1024), backfill) == [0, 2, 10, d_starts]


def test_a_long_walltime_keeps_a_short_job_from_backfilling():
    a, b, c, d = (0, 12, 0, 6, 12), (2, 8, 0, 4, 8), (4, 12, 0, 6, 12), (4, 72, 0, 2, 0.5)
    assert starts([a, b, c, d], Cluster(1, 12, 64 * 1024), True)[3] == 12


def test_a_retry_queues_behind_the_jobs_that_came_meanwhile():
    killed, retry, other = (0, 10, 0, 1, 10), (math.nan, 40, 0, 1, 15), (5, 7, 0, 1, 7)
    assert starts([killed, retry, other], Cluster(1, 1, 1), False) == [0, 17, 10]


def textbook_easy(rows, cluster):
    """The whole queue is reconsidered at every event, with none of the scheduler's shortcuts."""
    started, nodes = {}, {}

    def free(node, at, ends):
        on_it = [rows[job] for job in started if nodes[job] == node and started[job] + rows[job][ends] > at]
        return cluster.memory_mb - sum(row[2] for row in on_it), cluster.cores - sum(row[3] for row in on_it)

    def fits(job, room):
        return rows[job][2] <= room[0] and rows[job][3] <= room[1]

    def free_later(node, at, now):
        running = [job for job in started if nodes[job] == node and started[job] + rows[job][4] > now]
        staying = [rows[job] for job in running if started[job] + rows[job][1] > at]
        return cluster.memory_mb - sum(row[2] for row in staying), cluster.cores - sum(row[3] for row in staying)

    now = -1
    while len(started) < len(rows):
        now = min(at for at in [row[0] for row in rows] + [started[job] + rows[job][4] for job in started] if at > now)
        head = shadow = reserved = None
        for job in (job for job, row in enumerate(rows) if row[0] <= now and job not in started):
            for node in (node for node in range(cluster.nodes) if fits(job, free(node, now, 4))):
                started[job], nodes[job] = now, node
                if head is None or fits(head, free_later(reserved, shadow, now)):
                    break
                del started[job]
            if job not in started and head is None:
                limits = [
                    (started[one] + rows[one][1], nodes[one]) for one in started if started[one] + rows[one][4] > now
                ]
                shadow, reserved = min((at, node) for at, node in limits if fits(job, free_later(node, at, now)))
                head = job
    return [started[job] for job in range(len(rows))]


@pytest.mark.parametrize("seed", range(20))
def test_backfill_agrees_with_a_plain_implementation(seed):
    rng, cluster, rows = random.Random(seed), Cluster(1 + seed % 4, 8, 100), []
    for submitted in sorted(rng.randrange(150) for _ in range(70)):
        seconds = rng.randint(1, 40)
        rows.append(
            (submitted, seconds * rng.choice((1, 2, 9)), rng.randint(1, 70), rng.choice((1, 1, 2, 5, 8)), seconds)
        )
    assert starts(rows, cluster, True) == textbook_easy(rows, cluster)
    assert starts(rows, cluster, True) != starts(rows, cluster, False)


SWF = """\
; MaxProcs: 4
1   0 -1 100 3 -1 -1 3 200 -1 1 1 1 -1 -1 -1 -1 -1
2  10 -1 100 4 -1 -1 4 100 -1 1 1 1 -1 -1 -1 -1 -1
3  20 -1   5 1 -1 -1 1 900 -1 1 1 1 -1 -1 -1 -1 -1
4  30 -1  -1 1 -1 -1 1 900 -1 5 1 1 -1 -1 -1 -1 -1
"""


def test_the_figures_of_an_swf_log_worked_out_by_hand(site):
    (site.directory / "log.swf").write_text(SWF)
    result = site.json("simulate", "--swf", site.directory / "log.swf")
    asked, perfect = (row for row in result["results"] if row["policy"] == "easy")
    # Jobs 1 and 2 start at 0 and 100. Job 3 starts at 200, or at once if it is known to be short.
    assert (asked["mean_wait_seconds"], perfect["mean_wait_seconds"]) == (90, 30)
    assert asked["mean_bounded_slowdown"] == pytest.approx((1 + 1.9 + 18.5) / 3)
    assert perfect["mean_bounded_slowdown"] == pytest.approx((1 + 1.9 + 1) / 3)
    assert asked["utilisation"] == pytest.approx(705 / 4 / 205)
    assert asked["mean_turnaround_seconds"] == pytest.approx((100 + 190 + 185) / 3)


def test_a_bad_swf_line_is_named(site):
    (site.directory / "log.swf").write_text(SWF + "5 soon\n")
    assert "log.swf: line 6" in site.run("simulate", "--swf", site.directory / "log.swf", exit_code=1).stderr


def test_a_history_is_replayed_under_four_methods_and_two_policies(trained):
    result = trained.json("simulate", "--nodes", 1, "--cores", 32, "--memory", "64GB")
    rows = {(row["policy"], row["method"]): row for row in result["results"]}
    assert list(rows) == [(policy, name) for policy in ("fifo", "easy") for name in ("flat", "site", "ours", "perfect")]
    assert rows["easy", "ours"]["mean_wait_seconds"] < rows["easy", "site"]["mean_wait_seconds"] / 2
    assert rows["easy", "ours"]["retried"] > rows["easy", "perfect"]["retried"] == 0
    assert "Perfect foresight" in trained.run("simulate").stdout
