"""The built-in cases. Each runs on every vendor."""

from chipmark.base.measure.block_scaled import BLOCK_SCALED
from chipmark.base.measure.precisions import PRECISIONS
from chipmark.base.plugins.case import Case
from chipmark.base.plugins.registry import hookimpl
from chipmark.cases.attention import ModelAttention
from chipmark.cases.bandwidth import MemoryBandwidth
from chipmark.cases.capacity import MemoryCapacity
from chipmark.cases.collectives import (
    AllReduceBetweenHosts,
    AllReduceInHost,
    AllReduceThroughAdapters,
    Collectives,
)
from chipmark.cases.computation import Computation
from chipmark.cases.decode import ModelDecode
from chipmark.cases.host_link import HostLink
from chipmark.cases.latency import MemoryLatency
from chipmark.cases.launch import Launch
from chipmark.cases.own_shapes import OwnShapes
from chipmark.cases.p2p import P2PBetweenHosts, P2PInHost
from chipmark.cases.peak import InstructionRate
from chipmark.cases.search import ShapeSearch
from chipmark.cases.training import ModelTraining


@hookimpl
def chipmark_cases() -> list[Case]:
    return [
        *map(Computation, PRECISIONS.values()),
        *map(Computation, BLOCK_SCALED),
        InstructionRate(),
        ShapeSearch(),
        OwnShapes(),
        Launch(),
        ModelAttention(),
        ModelTraining(),
        ModelDecode(),
        MemoryBandwidth(),
        MemoryLatency(),
        MemoryCapacity(),
        HostLink(),
        P2PInHost(),
        AllReduceInHost(),
        P2PBetweenHosts(),
        AllReduceBetweenHosts(),
        AllReduceThroughAdapters(),
        Collectives(),
    ]
