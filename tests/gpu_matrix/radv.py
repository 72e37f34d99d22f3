"""AMD's real shader compiler, with no card: Mesa's RADV driver on its null device.

    python radv.py FILE.spv...

The environment names the driver and the chip (RADV_FORCE_FAMILY). Beside each ENTRY-HASH.spv lies its .wgsl, and there
go ENTRY-HASH.CHIP.json, the compiler's statistics, and ENTRY-HASH.CHIP.s, the machine code.
"""

import ctypes
import json
import os
import re
import struct
import sys
from pathlib import Path

Handle = ctypes.c_uint64

# The types of Vulkan's structures.
APPLICATION, INSTANCE, QUEUE, DEVICE, MODULE, STAGE, PIPELINE, LAYOUT, SET_LAYOUT = 0, 1, 2, 3, 16, 18, 29, 30, 32
FEATURES, ROBUSTNESS, EXECUTABLE, STATISTIC, REPRESENTATION = 1000059000, 1000286000, 1000269003, 1000269004, 1000269005

VULKAN_1_3, COMPUTE, CAPTURE_ALL = 1 << 22 | 3 << 12, 0x20, 0xC0
UNIFORM, STORAGE, DYNAMIC_UNIFORM = 6, 7, 8
# A type, an extension, a name and a description; then a format and a value, or a flag, a size and a pointer.
STATISTIC_LAYOUT, REPRESENTATION_LAYOUT = "IP256s256sIQ", "IP256s256sINP"


class Compiler:
    def __init__(self):
        self.vulkan, self._kept = ctypes.CDLL("libvulkan.so.1"), []
        application = self.info(APPLICATION, "PIPII", 0, 0, 0, 0, VULKAN_1_3)
        instance = self.made("vkCreateInstance", self.info(INSTANCE, "IP", 0, application), None)
        adapter = self.made("vkEnumeratePhysicalDevices", instance, ctypes.byref(ctypes.c_uint32(1)))
        queue = self.info(QUEUE, "IIIP", 0, 0, 1, self.packed("f", 1))
        names = [self.text(name) for name in ("VK_KHR_pipeline_executable_properties", "VK_EXT_robustness2")]
        # wgpu asks for both kinds of robust access, and they decide which loads the compiler may merge.
        robust = self.packed("IPI", FEATURES, self.info(ROBUSTNESS, "I", 1), 1)
        device = self.packed("IPIIPIPIP", DEVICE, robust, 0, 1, queue, 0, 0, len(names), self.packed("2P", *names))
        self.device = self.made("vkCreateDevice", adapter, device, None)

    def packed(self, layout, *fields):
        """A pointer to these fields and then zeros, which lasts."""
        fields = [field.value if isinstance(field, Handle) else field for field in fields]
        self._kept.append(ctypes.create_string_buffer(struct.pack(layout, *fields) + bytes(256)))
        return Handle(ctypes.addressof(self._kept[-1]))

    def info(self, kind, layout="", *fields):
        return self.packed(f"IP{layout}", kind, 0, *fields)

    def text(self, string):
        return self.packed(f"{len(string)}s", string.encode())

    def made(self, name, *arguments):
        handle = Handle()
        if (status := getattr(self.vulkan, name)(*arguments, ctypes.byref(handle))) < 0:
            sys.exit(f"{name} ended with status {status}")
        return handle

    def pipeline(self, spirv, entry, wgsl):
        slots = []
        for slot, space in re.findall(r"@binding\((\d+)\)\s*var<(\w+)", wgsl):
            uniform = DYNAMIC_UNIFORM if slot == "0" else UNIFORM
            slots += [int(slot), uniform if space == "uniform" else STORAGE, 1, COMPUTE, 0]
        count = len(slots) // 5
        bindings = self.info(SET_LAYOUT, "IIP", 0, count, self.packed("IIIIP" * count, *slots))
        bindings = self.made("vkCreateDescriptorSetLayout", self.device, bindings, None)
        layout = self.info(LAYOUT, "IIP", 0, 1, self.packed("Q", bindings))
        layout = self.made("vkCreatePipelineLayout", self.device, layout, None)
        module = self.info(MODULE, "INP", 0, len(spirv), self.packed(f"{len(spirv)}s", spirv))
        module = self.made("vkCreateShaderModule", self.device, module, None)
        stage = (STAGE, 0, 0, COMPUTE, module, self.text(entry), 0)
        pipeline = self.info(PIPELINE, "I4xIPIIQPPQ", CAPTURE_ALL, *stage, layout)
        return self.made("vkCreateComputePipelines", self.device, Handle(0), 1, pipeline, None)

    def query(self, name, pipeline, layout, records):
        """The records, as the driver has filled them in, by name."""
        self.vulkan.vkGetDeviceProcAddr.restype = ctypes.c_void_p
        address = self.vulkan.vkGetDeviceProcAddr(self.device, f"vkGetPipelineExecutable{name}KHR".encode())
        function = ctypes.CFUNCTYPE(ctypes.c_int, Handle, Handle, ctypes.c_void_p, ctypes.c_void_p)(address)
        count = ctypes.c_uint32(len(records))
        array = ctypes.create_string_buffer(b"".join(struct.pack(layout, *record) for record in records))
        function(self.device, self.info(EXECUTABLE, "Q", pipeline), ctypes.byref(count), array)
        filled = struct.iter_unpack(layout, array.raw[: count.value * struct.calcsize(layout)])
        return {title.partition(b"\0")[0].decode(): rest for _, _, title, _, *rest in filled}

    def statistics(self, pipeline):
        found = self.query("Statistics", pipeline, STATISTIC_LAYOUT, [(STATISTIC, 0, b"", b"", 0, 0)] * 64)
        return {name: value for name, (_, value) in found.items()}

    def machine_code(self, pipeline):
        def ask(buffers):
            records = [(REPRESENTATION, 0, b"", b"", 0, *buffer) for buffer in buffers]
            return self.query("InternalRepresentations", pipeline, REPRESENTATION_LAYOUT, records)

        sizes = {name: size for name, (_, size, _) in ask([(0, 0)] * 8).items()}
        code = ctypes.create_string_buffer(sizes["Assembly"])
        ask([(len(code), ctypes.addressof(code)) if name == "Assembly" else (0, 0) for name in sizes])
        return code.value.decode()


if __name__ == "__main__":
    compiler, chip = Compiler(), os.environ["RADV_FORCE_FAMILY"]
    for path in map(Path, sys.argv[1:]):
        print("Compiling", path.name, flush=True)
        wgsl = path.with_suffix(".wgsl").read_text(encoding="utf-8")
        pipeline = compiler.pipeline(path.read_bytes(), path.stem.rpartition("-")[0], wgsl)
        path.with_suffix(f".{chip}.s").write_text(compiler.machine_code(pipeline), encoding="utf-8")
        path.with_suffix(f".{chip}.json").write_text(json.dumps(compiler.statistics(pipeline)), encoding="utf-8")
