"""One of the ranks that sum a tensor. The first prints, as JSON, how long a sum took and whether all were right."""

import argparse
import json
import time

import tapegrad as tg
import tapegrad.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("elements", type=int)
    parser.add_argument("sums", type=int, help="the first only opens the connections, and is not timed")
    arguments = parser.parse_args()
    dist.init_process_group()
    rank, size = dist.get_rank(), dist.get_world_size()
    pattern, seconds, right = (tg.arange(arguments.elements) % 251).float(), [], True
    for _ in range(arguments.sums):
        values = pattern + rank
        dist.barrier()
        started = time.perf_counter()
        dist.all_reduce(values)
        dist.barrier()
        seconds.append(time.perf_counter() - started)
        right &= tg.equal(values, pattern * size + sum(range(size)))
    dist.all_gather_object(everyones := [None] * size, right)
    if rank == 0:
        print(json.dumps({"seconds": seconds[1:], "right": all(everyones)}))


if __name__ == "__main__":
    main()
