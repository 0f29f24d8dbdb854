"""Vendors' C libraries and bindings, faked in C from their headers' names and layouts.

Iluvatar's follow api.h of Deep-Spark/go-ixml. The others follow gpustack/runtime's bindings.
"""

import ctypes
import shutil
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace as Fake

import pytest

from chipmark import Device, Reading
from chipmark.base.plugins import native
from chipmark.vendors.ascend.dcmi import Dcmi
from chipmark.vendors.cambricon.cndev import Cndev
from chipmark.vendors.iluvatar.ixml import Ixml
from chipmark.vendors.metax.mxsml import Mxsml
from chipmark.vendors.mthreads.mtml import Mtml

IXML = """
typedef struct { char old[16]; unsigned domain, bus, device, id, system; char busId[32]; } Pci;
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *die) { *die = 64 + index; return 0; }
int nvmlDeviceGetUUID(long die, char *text, unsigned size) { sprintf(text, "GPU-%ld", die); return 0; }
int nvmlDeviceGetSerial(long die, char *text, unsigned size) { sprintf(text, "S%ld", die); return 0; }
int nvmlDeviceGetPciInfo_v3(long die, Pci *pci) { sprintf(pci->busId, "00000000:%lX:00.0", die + 10); return 0; }
int nvmlDeviceOnSameBoard(long one, long other, int *same) { *same = one / 2 == other / 2; return 0; }
int nvmlDeviceGetPowerUsage(long die, unsigned *milliwatts) { *milliwatts = 1000 * die; return 0; }
int nvmlDeviceGetTemperature(long die, int sensor, unsigned *celsius) { return 3; }
int nvmlDeviceGetPcieReplayCounter(long die, unsigned *count) { *count = 5; return 0; }
int ixmlDeviceGetEccErros(long die, unsigned *one, unsigned *two) { *one = 7; *two = die == 67; return 0; }
int ixmlDeviceGetHealth(long die, unsigned long long *health) { *health = 0; return 0; }
int cudaDeviceGetPCIBusId(char *text, int size, int index) { sprintf(text, "0000:4D:00.0"); return index; }
"""
DCMI = """
typedef struct { unsigned vendor, subvendor, id, subid; int domain; unsigned bus, device, function; char r[32]; } Pci;
typedef struct { unsigned long long size; unsigned freq; unsigned long long usage; int temp; unsigned rate; } Hbm;
typedef struct { int enabled; unsigned single, twice, totals[2], pages[4]; } Ecc;
int dcmi_init(void) { return 0; }
int dcmi_get_card_list(int *count, int *cards, int size) { *count = 2; cards[0] = 4; cards[1] = 2; return 0; }
int dcmi_get_device_num_in_card(int card, int *count) { *count = 1; return 0; }
int dcmi_get_device_logic_id(int *id, int card, int chip) { *id = card == 4; return 0; }
int dcmi_get_device_pcie_info_v2(int card, int chip, Pci *pci) { pci->bus = 0xc0 + card; return 0; }
int dcmi_get_device_power_info(int card, int chip, int *tenths) { *tenths = 935; return 0; }
int dcmi_get_device_temperature(int card, int chip, int *celsius) { *celsius = 40 + card; return 0; }
int dcmi_get_device_frequency(int card, int chip, int kind, unsigned *mhz) { *mhz = 1800; return kind != 7; }
int dcmi_get_device_hbm_info(int card, int chip, Hbm *hbm) { hbm->usage = 3400; hbm->temp = 50; return 0; }
int dcmi_get_device_ecc_info(int card, int chip, int kind, Ecc *ecc) { *ecc = (Ecc){1, 2, 3}; return kind != 2; }
"""
CNDEV = """
typedef struct { int version; unsigned number; } Count;
typedef struct { unsigned system, id; short vendor, subvendor; unsigned domain, bus, device, function; } Pci;
typedef struct { int version, board, cluster[20], memoryDie[8], chip; } Heat;
int cndevInit(int flags) { return flags; }
int cndevGetDeviceCount(Count *count) { count->number = 2; return count->version != 6; }
int cndevGetDeviceHandleByIndex(int index, int *handle) { *handle = 100 + index; return 0; }
int cndevGetPCIeInfoV2(Pci *pci, int handle) { pci->bus = handle; return 0; }
int cndevGetDevicePowerInfo(int *usage, int handle) { *usage = handle; return 0; }
int cndevGetTemperatureInfo(Heat *heat, int handle) { heat->chip = 55; return heat->version != 6; }
int cndevGetMemoryUsageV2(long *memory, int handle) { memory[0] = 24576; memory[1] = 900; return 0; }
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    def build(source):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        command = ["cc", "-shared", "-fPIC", "-include", "stdio.h", "-xc", "-", "-o", "libfake.so"]
        subprocess.run(command, input=source.encode(), check=True)
        built = ctypes.CDLL(str(tmp_path / "libfake.so"))
        monkeypatch.setattr(native, "load", lambda names: built)
        return built

    return build


def device(index=0, **facts):
    return Device(index=index, name="Chip", **facts)


def test_iluvatars_dies_are_found_by_bus_and_paired_by_board(library):
    bus = native.bus_of(library(IXML), "cudaDeviceGetPCIBusId", 0)
    monitor = Ixml()
    last, mate, other = monitor.join([device(pci=bus), device(1, uuid="66"), device(2, uuid="65")])
    assert (last.uuid, last.serial, mate.pci) == ("GPU-67", "S67", "0000:4c:00.0")
    assert last.card == mate.card != other.card
    assert monitor.read(last) == Reading(power_w=67)
    counted = {"ecc_corrected": 7, "ecc_uncorrected": 1, "health_flags": 0, "pcie_replays": 5}
    assert monitor.counters(last) == counted
    assert sys.modules["pynvml"].nvmlLib is not sys.modules["chipmark_ixml"].nvmlLib


def test_a_die_that_is_known_only_by_its_order_gets_no_slot_and_no_counters(library):
    library(IXML)
    monitor = Ixml()
    found = monitor.join([device(index) for index in range(4)])
    assert {(each.pci, each.serial) for each in found} == {(None, None)}
    assert monitor.counters(found[3]) == {}


def test_ascend_is_joined_by_logical_id(library):
    library(DCMI)
    monitor = Dcmi()
    (npu,) = monitor.join([device()], ["1"])
    assert npu.pci == "0000:c4:00.0"
    heat = {"temperature_c": 44, "memory_temperature_c": 50}
    assert monitor.read(npu) == Reading(clock_mhz=1800, power_w=93.5, memory_mib=3400, **heat)
    assert monitor.counters(npu) == {"ecc_corrected": 2, "ecc_uncorrected": 3}


def test_cambricon(library):
    library(CNDEV)
    monitor = Cndev()
    (mlu,) = monitor.join([device(pci="0000:65:00.0")])
    assert monitor.read(mlu) == Reading(power_w=101, temperature_c=55, memory_mib=900)


def test_moore_threads(monkeypatch):
    binding = Fake(
        mtmlLibraryInit=lambda: None,
        mtmlLibraryCountDevice=lambda: 2,
        mtmlLibraryInitDeviceByIndex=lambda index: index,
        mtmlDeviceGetUUID=lambda gpu: f"id{gpu}",
        mtmlDeviceGetPciInfo=lambda gpu: Fake(segment=0, bus=8 + gpu, device=0),
        mtmlDeviceGetPowerUsage=lambda gpu: 250_000,
        mtmlGpuContext=nullcontext,
        mtmlMemoryContext=nullcontext,
        mtmlGpuGetTemperature=lambda gpu: 60 + gpu,
        mtmlMemoryGetUsed=lambda memory: 5 << 20,
    )
    monkeypatch.setitem(sys.modules, "pymtml", binding)
    monitor = Mtml()
    (gpu,) = monitor.join([device(pci="0000:09:00.0")])
    assert monitor.read(gpu) == Reading(power_w=250, temperature_c=61, memory_mib=5)


def test_metax(monkeypatch):
    binding = Fake(
        mxSmlInit=lambda: None,
        mxSmlGetDeviceCount=lambda: 2,
        mxSmlGetDeviceInfo=lambda index: Fake(uuid=f"GPU-a{index}", bdfId=f"0000:0{index}:00.0"),
        mxSmlGetBoardPowerInfo=lambda index: [Fake(power=100_000), Fake(power=150_000)],
        mxSmlGetTemperatureInfo=lambda index, sensor: 6125,
        mxSmlGetMemoryInfo=lambda index: Fake(vramUse=2048),
    )
    monkeypatch.setitem(sys.modules, "pymxsml", binding)
    monitor = Mxsml()
    (gpu,) = monitor.join([device(uuid="a1")])
    assert gpu.pci == "0000:01:00.0"
    assert monitor.read(gpu) == Reading(power_w=250, temperature_c=61.25, memory_mib=2)


@pytest.mark.parametrize("monitor", [Ixml, Dcmi, Cndev, Mtml, Mxsml])
def test_without_the_library_there_is_only_no_telemetry(monitor):
    assert monitor().read(device()) is None and monitor().dies == {}
