"""The result file, format 1. Fields may be added; none may change its meaning."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import ConfigDict, Field

from chipmark.base.results.counters import Counters
from chipmark.base.results.record import Record, share_field_names
from chipmark.base.results.sensors import Level, Telemetry

FORMAT = 1

Status = Literal["ok", "skipped", "wrong", "timeout", "error"]
FAULTS = ("wrong", "timeout", "error")
Scope = Literal["device", "pair", "host", "cluster"]
Checked = Literal["every step", "every window", "last step"]
Better = Literal["more", "less"]
Component = Literal["compute", "memory", "capacity", "host link", "links"]
Topology = Literal[
    "same card", "bridged", "same switch", "same socket", "across sockets", "between hosts"
]


class Device(Record):
    """A device as torch sees it."""

    index: int
    name: str
    uuid: str | None = None
    pci: str | None = None
    serial: str | None = None
    firmware: str | None = None  # such as the VBIOS version
    card: str | None = None  # the same for dies on one board
    memory_bytes: int | None = None
    cache_bytes: int | None = None  # the last level
    units: int | None = None  # multiprocessors or their kin
    partial: bool = False  # a MIG slice or a vGPU
    linkable: bool = True  # False: it can exchange no data with another device
    chip: str | None = None  # its name in the chip table
    dies: int = 1
    peaks: dict[str, float] = Field(default_factory=dict)  # per device
    approximate: bool = False  # the peaks come from a weak source
    overclockable: bool = False  # a desktop card, which may run well above its datasheet
    # Its wiring. None is "unknown".
    active_links: int | None = None  # working NVLink or xGMI links, to whatever partner
    down_links: int | None = None  # those that report themselves inactive, by design or not
    links_to: dict[str, int] | None = None  # a partner's PCI address: the links that lead to it
    switched: bool | None = None  # its links lead to switches, so all of them serve any partner
    fabric: str | None = None  # the same for devices whose links reach each other across hosts
    on_pcie: bool = True  # False: the host link is of another kind, such as NVLink-C2C
    slot_width: int | None = None  # the lanes that both the card and its slot have
    slot_gen: int | None = None
    passed_through: bool = False  # to a virtual machine, which cannot see the slot
    adapter: str | None = None  # the nearest RDMA adapter: its rail
    adapter_path: Topology | None = None


class Port(Record):
    """Of an RDMA adapter."""

    name: str  # such as mlx5_0/1
    active: bool
    gbps: float | None = None  # Gbit/s
    link_layer: str | None = None


class Inventory(Record):
    """What a host is expected to have."""

    devices: int = 0
    active_links: dict[str, int] = Field(default_factory=dict)  # by each device's position
    ports: dict[str, list[float]] = Field(default_factory=dict)  # link layer: the active rates


class Host(Record):
    name: str  # as the user gave it
    hostname: str | None = None  # as the machine calls itself
    machine: str | None = None  # equal only for "hosts" that are one machine
    system: str | None = None
    processor: str | None = None
    memory_bytes: int | None = None
    software: dict[str, str] = Field(default_factory=dict)  # python, torch, driver, ...
    variables: dict[str, str] = Field(default_factory=dict)  # allow-listed ones only
    rdma: list[str] = Field(default_factory=list)  # RDMA devices with an active port
    devices: list[Device] = Field(default_factory=list)  # all that torch sees, measured or not
    cards_on_bus: int | None = None  # of its first device's kind, hidden from torch or not
    ports: list[Port] | None = None
    counters: list[Counters] = Field(default_factory=list)  # of the parts that were measured
    expected: dict[str, Inventory] = Field(default_factory=dict)  # by baseline
    notes: list[str] = Field(default_factory=list)
    file: str | None = None  # the result that it came from, in a merged one


class Member(Record):
    host: str
    rank: int
    device: int
    uuid: str | None = None


class Figure(Record):
    value: float
    unit: str
    spread: float | None = None  # standard deviation over mean of the samples
    samples: list[float] = Field(default_factory=list)
    steps: int | None = None
    seconds: float | None = None
    kernel: str | None = None
    peak: float | None = None
    disturbed: str | None = None  # by what, if a second try was too
    checked: Checked | None = None  # the first two mean bit for bit


class Pair(Record):
    """One direction between two ranks. `members` of the row says where each rank is."""

    source: int
    destination: int
    path: str | None = None  # direct, staged or send/recv
    topology: Topology | None = None
    links: int | None = None  # that join the two directly; None where unknown or switched
    peer_access: bool | None = None
    message_bytes: int | None = None
    status: Status = "ok"
    reason: str | None = None
    culprits: list[int] | None = None  # the ranks that caused its failure
    figures: dict[str, Figure] = Field(default_factory=dict)
    expected: dict[str, float] | None = None  # as in a row

    @property
    def headline(self) -> Figure | None:
        return self.figures.get("one_way") or self.figures.get("value")


class Point(Record):
    """One line of a sweep: a value for each of the case's axes, and the figures measured there."""


class Declaration(Record):
    """What a case says of its figures. Each row keeps it, so a file is judged without plugins."""

    scope: Scope | None = None  # None: an old row of a case that is not installed
    better: Better = "more"
    workload: dict[str, Any] = Field(default_factory=dict)  # as asked for; None: the case chooses
    component: Component | None = None
    floor: float | None = None  # the share of its peak that any healthy device reaches
    axes: dict[str, str] = Field(default_factory=dict)  # name: unit
    swept: str = "value"  # the figure of each point that reports show


class Fingerprint(Record):
    """Of the headline's output. Like devices give the same one for the same seed."""

    digest: str
    certain: bool  # the kernel is known to repeat bit for bit


class Round(Record):
    """One round of a burn-in. In a long run, neighbours are joined and hold their means."""

    at: float  # seconds from the start of the run to its end
    count: int = 1
    value: float
    clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    thermal_share: float | None = None  # of the readings in which heat held the clock down
    errors: int | None = None  # by how much the counters have risen in this case so far


class Outcome(Record):
    """What a case says of one task. The headline is `value`."""

    model_config = ConfigDict(extra="forbid")  # a misspelt field must not pass

    status: Status = "ok"
    reason: str | None = None
    culprits: list[int] | None = None  # the ranks that caused a group's failure
    value: float | None = None
    unit: str | None = None
    label: str | None = None  # what the headline is: "sustained", "bidirectional (x2)", ...
    spread: float | None = None
    samples: list[float] = Field(default_factory=list)
    steps: int | None = None
    seconds: float | None = None
    kernel: str | None = None
    peak: float | None = None
    disturbed: str | None = None  # by what, if a second try was too
    checked: Checked | None = None  # the first two mean bit for bit
    emulated: bool = False  # software stands in for arithmetic that the chip lacks
    figures: dict[str, Figure] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    choice: dict[str, Any] | None = None  # what screening or tuning picked
    notes: list[str] = Field(default_factory=list)
    telemetry: Telemetry | None = None
    fingerprint: Fingerprint | None = None
    transport: str | None = None
    sockets: bool | None = None  # the data went through the kernel's network stack
    interface: str | None = None  # the network interface or RDMA adapter that carried the data
    pairs: list[Pair] | None = None
    # A sweep's table. Format 1 has names of their own for those of shapes and of messages.
    points: list[Point] | None = None
    shapes: list[Point] | None = None
    messages: list[Point] | None = None

    @property
    def sweep(self) -> list[dict[str, Any]]:
        return [dict(point) for point in self.points or self.shapes or self.messages or []]

    @property
    def headline(self) -> Figure:
        return Figure(**{name: getattr(self, name) for name in Figure.model_fields})

    @classmethod
    def of(cls, headline: Figure, **fields: Any) -> Outcome:
        return cls(**{**dict(headline), **fields})


class Row(Outcome):
    """One case on one device, or on one group, which has `members` and no rank or device."""

    model_config = ConfigDict(extra="allow")

    case: str
    method: int = 1
    declared: Declaration = Field(default_factory=Declaration)
    detail: str | None = None  # the workload that ran, in words
    host: str | None = None
    rank: int | None = None
    device: int | None = None
    uuid: str | None = None
    members: list[Member] | None = None
    percent_of_peak: float | None = None
    approximate: bool = False  # the peak comes from a weak source
    quick: bool = False  # shorter than the default
    shared: bool = False  # other ranks used the same device or cores
    loopback: bool = False  # the "hosts" are one machine
    rounds: list[Round] | None = None
    usual: float | None = None  # in a ticket: the median of the fleet's like parts
    overrides: list[str] = Field(default_factory=list)  # the settings that the user gave
    # "shipped", or "baseline FILE": its figure. Kept, so that the file alone can be judged again.
    expected: dict[str, float] = Field(default_factory=dict)

    def compact(self) -> Row:
        records: list[Record] = [self, self.declared, *self.figures.values()]
        for pair in self.pairs or ():
            records += [pair, *pair.figures.values()]
        if self.fingerprint:
            records.append(self.fingerprint)
        if self.telemetry:
            levels = (each for each in vars(self.telemetry).values() if type(each) is Level)
            records += [self.telemetry, *levels]
        share_field_names(records)
        return self

    @property
    def first_rank(self) -> int:
        return self.members[0].rank if self.members else self.rank or 0

    @property
    def named_points(self) -> dict[str, float]:
        """The figures of a sweep over names, such as the user's shapes. Each gets its own line."""
        if len(self.declared.axes) != 1:
            return {}
        (axis,), figure = self.declared.axes, self.declared.swept
        points = (each for each in self.sweep if isinstance(each.get(figure), int | float))
        return {each[axis]: each[figure] for each in points if isinstance(each.get(axis), str)}

    def speed(self, value: float) -> float:
        """A figure in this row's unit, as a number of which more is better."""
        return 1 / value if self.declared.better == "less" and value else value


class Place(Record):
    """A host, or one of its devices."""

    host: str
    device: int | None = None
    uuid: str | None = None
    pci: str | None = None
    serial: str | None = None
    firmware: str | None = None
    driver: str | None = None
    ports: list[str] = Field(default_factory=list)  # for a fault in the network


class Finding(Record):
    kind: str
    message: str
    host: str | None = None
    device: int | None = None
    uuid: str | None = None
    pci: str | None = None
    cases: list[str] = Field(default_factory=list)
    shortfall: float | None = None  # a fraction of what was expected
    cause: str | None = None
    retest: str | None = None  # the command that tests the part again
    places: list[Place] = Field(default_factory=list)  # a link's ends, or all that share a fault


class Bound(Record):
    """One requirement, and how the result stands against it."""

    name: str  # devices_per_host, CASE or CASE.FIGURE
    bound: float
    unit: str | None = None
    better: Better = "more"  # "less": the bound is a maximum
    worst: float | None = None  # None: it was not measured
    missed_by: list[str] = Field(default_factory=list)


class Result(Record):
    format: int = FORMAT
    complete: bool = False
    stopped: str | None = None  # why the run was cut short, where that is known
    chipmark: str | None = None
    vendor: str | None = None
    env: str | None = None
    env_file: str | None = None  # its full path, unless it ships with chipmark
    launcher: str | None = None
    asked_hosts: list[str] | None = None  # None in a file of release 0.1
    asked_ranks: int | None = None
    asked_seconds: float | None = None  # of a burn-in
    started: str | None = None
    seconds: float | None = None
    case_seconds: dict[str, float] = Field(default_factory=dict)  # set-up and checks included
    required: list[str] = Field(default_factory=list)  # cases asked for by their full names
    baselines: list[str] = Field(default_factory=list)  # as keys of Row.expected
    baseline_cases: dict[str, list[str]] = Field(default_factory=dict)  # that each had figures for
    requirements: list[Bound] = Field(default_factory=list)
    requirements_file: str | None = None
    own_chips: list[str] = Field(default_factory=list)  # whose peaks came from the env
    own_variables: list[str] = Field(default_factory=list)  # names only, since values may be secret
    setup: str | None = None  # the env's script
    ticket: str | None = None  # the host to which a fleet's result was narrowed
    hosts: list[Host] = Field(default_factory=list)
    results: list[Row] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)  # faults only
    notes: list[Finding] = Field(default_factory=list)  # these leave the exit status alone
    path: str | None = Field(default=None, exclude=True)

    @property
    def exit_status(self) -> int:
        """0 when something ran and all that ran is sound, otherwise 1."""
        unsound = any(
            row.status in FAULTS or (row.status == "skipped" and row.case in self.required)
            for row in self.results
        )
        ran = any(row.status == "ok" for row in self.results)
        return 0 if self.complete and ran and not unsound and not self.findings else 1

    def records(self) -> list[dict[str, Any]]:
        """The lines of the CSV report, for `pandas.DataFrame(result.records())`."""
        from chipmark.base.results.records import records

        return list(records(self))

    def __repr__(self) -> str:
        from chipmark.base.results.headings import heading, verdict

        return f"<Result: {'; '.join([verdict(self), *heading(self)])}>"

    def __str__(self) -> str:
        from chipmark.base.results.overview import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from chipmark.base.results.overview import as_html

        return as_html(self)
