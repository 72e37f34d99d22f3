"""The hot kernels on AMD's real compiler: none may spill, and the matmul must fetch a tile in one trip to memory."""

import json
import re
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import tools, translation
from .machine_code import Prefetch, prefetch
from .tools import HERE, HOT, WORK, Failed, last_line, only_driver

# Each chip, and the most waves that its driver counts on a SIMD.
CHIPS = {"renoir": 10, "navi21": 32}
COOPERATIVE_CHIPS = {"navi31": 32}
LEAST_OVERLAP = 0.5
# The table gives these a row for each tiling or head size.
BY_CASE = {"attention.wgsl", "matmul_tiled.wgsl", "matmul_cooperative.wgsl"}

# It indexes a large array by a value, which takes scratch memory, and waits for each load as it is issued.
BAD_SHADER = """
@group(0) @binding(2) var<storage, read_write> x: array<f32>;
var<workgroup> tile: array<f32, 256>;
@compute @workgroup_size(256)
fn matmul_tiled(@builtin(local_invocation_index) thread: u32) {
    var sums: array<f32, 300>;
    for (var k = thread; k < arrayLength(&x); k += 256u) {
        tile[thread] = x[u32(x[k])];
        workgroupBarrier();
        sums[k % 300u] += tile[255u - thread] * tile[0];
    }
    x[thread] = sums[thread];
}
"""


class Compiled(NamedTuple):
    """One variant on one chip."""

    path: Path
    chip: str
    registers: int
    spills: int
    scratch: int
    workgroup_bytes: int
    occupancy: float
    prefetch: Prefetch | None
    uses_matrices: bool = False

    @classmethod
    def read(cls, path, chip, most_waves):
        found = json.loads(path.with_suffix(f".{chip}.json").read_bytes())
        code = path.with_suffix(f".{chip}.s").read_text(encoding="utf-8")
        counts = (found[name] for name in ("VGPRs", "Spilled VGPRs", "Scratch size", "LDS size"))
        return cls(path, chip, *counts, found["Subgroups per SIMD"] / most_waves, prefetch(code), "v_wmma" in code)

    def faults(self):
        if self.spills or self.scratch:
            yield f"spills {self.spills} registers, and takes {self.scratch:,} bytes of scratch memory"
        if translation.entry_of(self.path) != "matmul_tiled":
            return
        if not (loop := self.prefetch):
            yield "has no loop that loads, stages and multiplies"
        elif loop.trips != 1 or loop.overlap < LEAST_OVERLAP:
            yield f"goes to memory {loop.trips} times a tile, with {loop.overlap:.0%} of its multiplying in the wait"


def compile_on(log, variants, chips, jobs, **driver):
    """Each variant on each chip."""
    translation.run(log, variants, jobs, "--newest-spirv")

    def on(chip):
        files = [path.with_suffix(".spv") for path in variants]
        status, output = log.python(HERE / "radv.py", *files, RADV_FORCE_FAMILY=chip, **driver)
        if status:
            raise Failed(f"{chip}'s compiler ended with status {status}: {last_line(output)}")
        return [Compiled.read(path, chip, chips[chip]) for path in variants]

    with ThreadPoolExecutor(jobs) as pool:
        return [each for on_chip in pool.map(on, chips) for each in on_chip]


def _span(values, show):
    least, most = show(min(values)), show(max(values))
    return least if least == most else f"{least} to {most}"


def table(compiled):
    """A row for each entry point. A range is over its variants."""
    rows = defaultdict(lambda: defaultdict(list))
    for each in compiled:
        file, family, case = translation.file_of(each.path), each.path.parent.parent.name, each.path.parent.name
        case = case if file in BY_CASE and family != "other" else ""
        rows[file, translation.entry_of(each.path), case][each.chip].append(each)
    chips = dict.fromkeys(each.chip for each in compiled)
    headings = (f"{chip}: {name}" for chip in chips for name in ("registers", "occupancy"))
    lines = [["Shader", "Kernel", "Workgroup KiB", *headings]]
    for (file, entry, case), by_chip in sorted(rows.items(), key=lambda row: row[0][:2]):
        memory = [each.workgroup_bytes / 1024 for variants in by_chip.values() for each in variants]
        lines.append([file.removesuffix(".wgsl"), ", ".join(filter(None, (f"`{entry}`", case))), f"{max(memory):.3g}"])
        for variants in by_chip.values():
            lines[-1].append(_span([each.registers for each in variants], str))
            lines[-1].append(_span([each.occupancy for each in variants], "{:.0%}".format))
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])


def judge(compiled):
    faults = [f"{each.path} on {each.chip} {fault}" for each in compiled for fault in each.faults()]
    if faults:
        raise Failed(f"{len(faults)} faults. " + "; ".join(faults[:3]))


def hot_variants(log, folder, *arguments, **variables):
    shutil.rmtree(folder, ignore_errors=True)
    status, output = log.python("-m", f"{__package__}.hot", folder, *arguments, cwd=HERE.parent, **variables)
    if status:
        raise Failed(f"the hot kernels were not called: {last_line(output)}")
    return list({path.name: path for path in sorted(folder.rglob("*.wgsl"), key=lambda p: p.stat().st_mtime)}.values())


def check(log, options):
    radv = only_driver(tools.system_driver("radeon"))
    variants = hot_variants(log, HOT, **only_driver(tools.system_lavapipe(log)))
    (bad := WORK / "matmul_tiled-bad.wgsl").write_text(BAD_SHADER, encoding="utf-8")
    compiled = compile_on(log, [bad, *variants], CHIPS, options.jobs, **radv)
    if any(len(list(each.faults())) != 2 for each in compiled if each.path == bad):
        raise Failed("a deliberately bad shader was not caught")
    compiled = [each for each in compiled if each.path != bad]
    print(table(compiled), end="\n\n", flush=True)
    judge(compiled)
    if missing := translation.unreached(variants, but={*translation.COLD, *translation.COOPERATIVE}):
        raise Failed(f"hot.py does not call {', '.join(missing)}")
    return f"{len(variants)} variants on {' and '.join(CHIPS)}: none spills, and each matmul tile is one trip to memory"


def _with_constants(source, **constants):
    for name, value in constants.items():
        source, count = re.subn(rf"(?<=const {name}: u32 = )\d+", str(value), source)
        if count != 1:
            raise Failed(f"a cooperative variant has {count} constants named {name}")
    return source


def _for_rdna3(variants):
    """As they would be written for its matrices and subgroups."""
    for path in filter(translation.is_cooperative, variants):
        source = path.read_text(encoding="utf-8").replace("coop_mat8x8", "coop_mat16x16")
        source = _with_constants(source, SIDE=16, NARROWEST_SUBGROUP=32, WIDEST_SUBGROUP=64)
        path.write_text(source, encoding="utf-8")
        yield path


def check_cooperative(log, options):
    radv, lavapipe = tools.recent_radv(log), only_driver(tools.conda_lavapipe(log))
    variants = list(_for_rdna3(hot_variants(log, WORK / "rdna3", "cooperative", **lavapipe)))
    compiled = compile_on(log, variants, COOPERATIVE_CHIPS, options.jobs, **radv)
    print(table(compiled), end="\n\n", flush=True)
    judge(compiled)
    if not compiled or not all(each.uses_matrices for each in compiled):
        raise Failed("a cooperative kernel has no matrix instruction")
    return f"{len(variants)} variants with 16 x 16 matrices on navi31: each uses its matrix units, and none spills"
