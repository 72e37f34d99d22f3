"""A sum over hosts that are network namespaces, on links of a set rate, under MPICH and Open MPI. It needs root."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Bench, Section, progress
from tables import WRONG, Measurement, Measurements, Table, figure, judged, median, percent, times

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from hosts import MPICH, OPEN_MPI, Hosts, Unavailable

SUMMING = Path(__file__).parents[1] / "workloads" / "summing.py"
ELEMENTS = 4_000_000
# Of a full frame's 1,514 bytes, so many are TCP's payload.
PAYLOAD = 1448 / 1514
# The least of the link's rate that a sum must reach.
SHARE = 0.85
UNTUNED = "Open MPI, left to choose"


@contextlib.contextmanager
def hosts_of(count: int, megabits: int) -> Iterator[Hosts]:
    try:
        with Hosts(count, megabits) as hosts:
            yield hosts
    except Unavailable as reason:
        sys.exit(f"Hosts cannot be made here: {reason}")


def _contenders() -> dict[str, dict[str, Any]]:
    """The options of `Hosts.start` for each."""
    found: dict[str, dict[str, Any]] = {"MPICH": {"open_mpi": None}} if MPICH else {}
    if not OPEN_MPI:
        progress("Open MPI is left out: TAPEGRAD_TEST_OPEN_MPI can name its prefix")
        return found
    tuned = {"open_mpi": OPEN_MPI}
    return found | {"Open MPI": tuned, UNTUNED: tuned | {"OMPI_MCA_coll_libnbc_iallreduce_algorithm": "0"}}


def _turn(hosts: Hosts, elements: int, sums: int, options: dict[str, Any]) -> Measurement:
    before = [host.traffic()[0] for host in hosts]
    job = hosts.start(SUMMING, elements, sums, **options)
    printed, errors = job.communicate()
    if job.returncode:
        sys.exit(f"{errors}The ranks ended with status {job.returncode}")
    busiest = max(host.traffic()[0] - sent for host, sent in zip(hosts, before, strict=True))
    return json.loads(printed.splitlines()[-1]) | {"sent": busiest / sums}


def measure(bench: Bench) -> Measurements:
    found: Measurements = {}
    contenders, elements = _contenders(), max(1, round(ELEMENTS * bench.scale))
    for megabits, count in itertools.product((100, 1000), (2, 4)):
        if bench.wants(case := f"{count} hosts, {megabits} Mbit/s"):
            progress(case)
            least = 2 * 4 * elements * (count - 1) / count / (PAYLOAD * megabits * 1e6 / 8)
            with hosts_of(count, megabits) as hosts:
                turns = {name: _turn(hosts, elements, bench.rounds + 1, each) for name, each in contenders.items()}
            found[case] = {name: turn | {"bytes": 4 * elements, "least": least} for name, turn in turns.items()}
    return found


def report(found: Measurements) -> list[Table]:
    rows = []
    for case, by_contender in found.items():
        for name, measurement in by_contender.items():
            share = measurement["least"] / median(measurement)
            row = {"Links": case, "MPI": name, "Tensor": figure(measurement["bytes"] / 1e6), "Sum": times(measurement)}
            row |= {"Busiest host sends": figure(measurement["sent"] / 1e6), "Of the link's rate": percent(share)}
            row |= {} if name == UNTUNED else judged(percent(SHARE), share >= SHARE)
            rows.append(row if measurement["right"] else row | {"Verdict": WRONG})
    caption = (
        "An all_reduce of float32, in MB and ms, with a rank on each host. The link's rate is reached if every host "
        "sends 2(N - 1)/N of the tensor without a pause. Left to choose, Open MPI is without the algorithm that "
        "tapegrad asks it for."
    )
    return [Table(caption, rows)]


SECTION = Section("Links between hosts", measure, report, by_default=False)
