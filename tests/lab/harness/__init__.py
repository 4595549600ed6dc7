"""A real KVM host with real guests, inside QEMU's software emulation. See docs/testing.md."""

from .channel import LabError, Process, Result
from .guest import Guest, GuestOptions
from .intel_lab import INTEL_LAB, NS_PER_INSTRUCTION, IntelLab
from .lab import Lab, LabOptions
from .libvirt import libvirt_arguments
from .machine import Machine
from .measurement import Measurement

__all__ = [
    "Guest", "GuestOptions", "Lab", "LabError", "LabOptions", "Machine", "Measurement", "Process", "Result",
    "libvirt_arguments", "INTEL_LAB", "NS_PER_INSTRUCTION", "IntelLab",
]
