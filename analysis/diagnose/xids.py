"""The Xids that NVIDIA's driver logs: what each means, and which are the hardware's fault."""

_OF_HARDWARE = {
    "gpu-lost": {79: "the GPU has fallen off the bus"},
    "gpu-ecc": {
        48: "double-bit ECC error",
        63: "a row of memory was marked to be remapped",
        64: "a row of memory could not be remapped",
        92: "high rate of single-bit ECC errors",
        94: "contained memory error",
        95: "uncontained memory error",
        140: "unrecovered ECC error",
    },
    "gpu-hardware-error": {
        56: "error in the display engine",
        57: "error in programming the memory interface",
        58: "unstable memory interface",
        62: "an internal micro-controller halted",
        65: "exception in the video processor",
        68: "exception in a video decoder",
        69: "class error in the graphics engine",
        73: "error in a video encoder",
        74: "NVLink error",
        80: "corrupted data was sent to the GPU",
        81: "error in the VGA subsystem",
        119: "the GPU's firmware did not answer",
        120: "error in the GPU's firmware",
        149: "NVLink error",
        155: "NVLink error",
    },
}
_OF_PROGRAMS = {
    "gpu-kernel-fault": {
        13: "graphics engine exception",
        31: "GPU memory page fault",
        43: "the GPU stopped processing a program",
    }
}

MEANINGS: dict[str, dict[int, str]] = _OF_HARDWARE | _OF_PROGRAMS  # by a cause's id, then by Xid
HARDWARE_XIDS: frozenset[int] = frozenset().union(*_OF_HARDWARE.values())
