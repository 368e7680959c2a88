import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from vidlang.corpus.jobs import TASK_VIDEOS, tasks


@given(st.lists(st.integers(0, 10**10), min_size=1, max_size=300), st.integers(1, 16))
def test_tasks_hold_each_job_once_and_leave_work_for_every_worker(sizes, workers):
    jobs = pd.DataFrame({"id": range(len(sizes)), "size": sorted(sizes, reverse=True)})
    groups = [task.to_pydict() for task in tasks(jobs, workers)]
    assert [job for group in groups for job in group["id"]] == list(range(len(sizes)))
    for group in groups:
        assert len(group["id"]) <= TASK_VIDEOS
        assert len(group["id"]) == 1 or sum(group["size"]) <= sum(sizes) / workers
