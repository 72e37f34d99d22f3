"""The GPU tests under each driver, subgroup width and set of limits."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from .selection import FILES, KERNELS
from .tools import HERE, SHADERS, WORK, CannotRun, Failed, conda_lavapipe, last_line, only_driver, system_lavapipe

USUAL_WIDTH = 8
# The kernels that use subgroups, lists or several passes.
QUICK_TESTS = "test_kernels and (layer_norm or softmax or reductions or embedding or sorting or round) or ten_clipped"
QUICK_TESTS += " or test_batch_norm or test_decoding or rows_are_added or both_directions"
# With checked accesses, this one takes over a minute to compile.
UNCHECKED_TESTS = f"{QUICK_TESTS} or few_rows and Q4_K"
COOPERATIVE_TESTS = "cooperative or mixed_precision"

PROBE = """
import json, tapegrad as tg
tg.ones(100_000, device="gpu")
seen = {"driver": tg.gpu.devices()[0].driver, "splits": int(tg._core.gpu_counters("gpu")["dispatches"] > 1)}
print("facts", json.dumps(tg._core.gpu_facts("gpu") | seen))
"""
WEBGPU_DEFAULTS = {
    **{"subgroups": 0, "timestamps": 0, "bindings": 8, "workgroup_memory_bytes": 2**14},
    **{"max_buffer_bytes": 2**28, "max_binding_bytes": 2**27},
}
VALIDATION = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_SETTINGS_PATH": HERE}


def complaints(output):
    """The names of the validation layer's messages."""
    return re.findall(r"Validation (?:Error|Warning|Performance Warning): \[ (\S+) \]", output)


@dataclass(frozen=True)
class Configuration:
    driver: Callable
    width: int = USUAL_WIDTH
    limits: str | None = None
    checks: bool = False
    validated: bool = False
    cooperative: bool = False

    @property
    def compiles_anew(self):
        """Whether it has few shaders in common with the ordinary tests, which leave theirs in the driver's cache."""
        return self.driver is not system_lavapipe or self.checks

    def variables(self, log):
        variables = only_driver(self.driver(log))
        if self.width != USUAL_WIDTH:
            # So that code which was compiled for one width can never be served to another.
            variables["MESA_SHADER_CACHE_DIR"] = WORK / f"cache{self.width}"
        variables |= {"LP_NATIVE_VECTOR_WIDTH": 32 * self.width, "TAPEGRAD_GPU_SHADERS": SHADERS}
        variables |= {"TAPEGRAD_GPU_LIMITS": self.limits} if self.limits else {}
        variables |= {"TAPEGRAD_GPU_CHECKS": 1} if self.checks else {}
        return variables | (VALIDATION if self.validated else {})

    def confirm(self, facts):
        """Raises unless the adapter is as this configuration asks."""
        wanted = {"checks": int(self.checks), "splits": int(self.limits == "tiny")}
        if self.limits == "default":
            wanted |= WEBGPU_DEFAULTS
        else:
            wanted |= {"subgroups": 1, "min_subgroup_size": self.width, "max_subgroup_size": self.width}
        wanted |= {"cooperative": 8} if self.cooperative else {}
        wrong = [f"{name} is {facts[name]}, not {value}" for name, value in wanted.items() if facts[name] != value]
        if wrong:
            raise Failed(f"the configuration did not take effect: {'; '.join(wrong)}")

    def describe(self, facts):
        parts = [
            re.sub(r".*(Mesa \S+).*", r"\1", facts["driver"]),
            f"subgroups of {self.width}" if facts["subgroups"] else "no subgroups",
            f"{self.limits} limits" if self.limits else "",
            "cooperative matrices" * self.cooperative,
            "checked accesses" * self.checks,
            "validation layer" * self.validated,
        ]
        return ", ".join(filter(None, parts))

    def selection(self, options):
        """pytest's arguments."""
        if options.keywords:
            return "-k", options.keywords, *FILES
        if self.cooperative:
            # The ordinary tests skip these, so CI runs them all.
            return "-k", COOPERATIVE_TESTS, *KERNELS
        if not options.quick:
            return FILES
        sample = "-p", "gpu_matrix.selection", "--sample", str(list(CONFIGURATIONS.values()).index(self))
        few = "-k", QUICK_TESTS if self.checks else UNCHECKED_TESTS, *KERNELS
        return *sample, *(few if self.compiles_anew else FILES)

    def __call__(self, log, options):
        variables = self.variables(log)
        _, output = log.python("-c", PROBE, **variables)
        if not (found := re.search(r"^facts (.*)", output, re.MULTILINE)):
            raise CannotRun(f"the driver did not open: {last_line(output)}")
        facts = json.loads(found[1])
        self.confirm(facts)
        if self.validated:
            _, output = log.python(HERE / "hazard.py", **variables)
            if "SYNC-HAZARD-WRITE-AFTER-WRITE" not in complaints(output):
                raise CannotRun("no validation layer caught a deliberate hazard: apt install vulkan-validationlayers")

        # The layer writes past Python, and only this kind of capture lets that through.
        pytest = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "--capture=sys", "-m", "gpu")
        status, output = log.python(*pytest, *self.selection(options), **variables)
        counts = re.findall(r"^(\d+ (?:passed|failed|skipped|error).*?)(?:, \d+ deselected)? in ", output, re.MULTILINE)
        summary = f"{self.describe(facts)}: {counts[-1] if counts else f'pytest ended with status {status}'}"
        if status or not counts or "passed" not in counts[-1]:
            raise Failed(summary)
        if self.validated and "Validation Information" not in output:
            raise Failed(f"{summary}, but the layer's messages did not reach the log")
        if names := complaints(output):
            raise Failed(f"{summary}, but the layer gave {', '.join(dict.fromkeys(names))}")
        return summary


# The slowest in CI first.
CONFIGURATIONS = {
    "cooperative": Configuration(conda_lavapipe, cooperative=True),
    "validation": Configuration(system_lavapipe, validated=True),
    "default": Configuration(system_lavapipe, limits="default"),
    "tiny": Configuration(system_lavapipe, limits="tiny", checks=True),
    "width4": Configuration(conda_lavapipe, width=4, checks=True),
    "width16": Configuration(conda_lavapipe, width=16),
}
