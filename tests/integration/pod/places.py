"""Holds a job's scripts at places that they name: each waits for as long as the test's file is there."""

from tests.integration.pod.job import Job


def job_that_waits(new_pod, folder, script, workers, places, **given):
    job = Job(new_pod, folder, script, **given)
    for place in places:
        (folder / f"wait in {place}").touch()
    for index in range(workers):
        job.add(index, joins=False)
    job.assign(*range(workers))
    return job


def reach(job, place):
    for each in job.members:
        job.until(each, lambda _, mark=job.pods[each].path / f"is in {place}": mark.exists())


def go_on(job, place):
    (job.pods[0].path.parent / f"wait in {place}").unlink()


def stop_in(job, place, *members):
    """The next attempt has these members, and the script hears of that before it leaves the place."""
    job.stop(*members)
    for index in job.members:
        folder = job.pods[index].current
        job.until(
            index, lambda report, at=folder: report.outcome or at.staying.exists() or at.leaving.exists()
        )
    go_on(job, place)
    job.assign(*members)


def starts_of(job, index):
    return len((job.pods[index].path / "starts").read_text())
