"""Predictions against real GPUs, with the tolerances that the manual promises. `make bench-fit` shows every run."""

import pytest

from support.published import published_runs

RUNS = [run for run in published_runs() if run.source != "fms-acceleration"]
SHARDED_RUNS = [run for run in published_runs() if "fsdp" in run.flags]


def cases(runs, quick):
    """Leave all but a few of the runs to `make test-slow`."""
    marks = [() if index in quick else pytest.mark.slow for index in range(len(runs))]
    return [pytest.param(run, id=run.model, marks=mark) for run, mark in zip(runs, marks, strict=True)]


@pytest.mark.parametrize("run", cases([run for run in RUNS if run.allocated_bytes], quick=(1, 7)))
def test_the_allocated_peak_is_the_published_one(run):
    assert run.predict().total_bytes == pytest.approx(run.allocated_bytes, rel=0.02)


@pytest.mark.parametrize("run", cases([run for run in RUNS if run.outcome], quick=(5,)))
def test_a_run_fits_if_it_completed_and_not_if_it_ran_out_of_memory(run):
    assert run.predict().fits == (run.outcome == "completed")


@pytest.mark.parametrize("run", cases(SHARDED_RUNS, quick=(3,)))
def test_the_allocated_peak_under_fsdp1_is_near_the_published_one(run):
    assert run.predict().total_bytes == pytest.approx(run.allocated_bytes, rel=0.1)
