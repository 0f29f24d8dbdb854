"""Host lists, from a flag or a host file."""

import ipaddress
import math
import re
from collections.abc import Iterable
from pathlib import Path

from chipmark.base.errors import UsageError
from chipmark.base.files import read_text, require_readable

MAX_BYTES = 1 << 20
MAX_HOSTS = 100_000

# Names go to ssh and mpiexec: nothing that could be an option or a command may pass.
_HOST = re.compile(r"(\w[\w.-]{0,63}@)?[A-Za-z0-9:][\w.:-]{0,252}", re.ASCII)
# What Open MPI, MPICH and LSF write after a name. chipmark counts devices itself.
_EXTRAS = re.compile(r"\s+(?:[\w-]+\s*=\s*\S+|\d+(?=\s|$))")
_WORDS = re.compile(r"(?:\[[^][]*]|[^,\s])+")  # but not split within node[1,3]
MAX_SLOTS = 1024


def check_hosts(entries: Iterable[str], where: str) -> list[str]:
    """With ranges expanded. The letter case stays, since ssh matches its aliases exactly."""
    hosts: list[str] = []
    for entry in entries:
        for word in _WORDS.findall(_EXTRAS.sub("", entry.strip())):
            hosts += _expand(_without_slots(word[:4000], where), where)
            if len(hosts) > MAX_HOSTS:
                raise UsageError(f"{where}: more hosts than the limit of {MAX_HOSTS:,}")
    for host in hosts:
        if not _HOST.fullmatch(require_readable(host, where)) or (
            ":" in host and not _is_ipv6(host)
        ):
            raise UsageError(f"{where}: {host[:60]!r} is not a host name")
    if not hosts:
        raise UsageError(f"{where}: names no host")
    return hosts


def _is_ipv6(name: str) -> bool:
    try:
        return bool(ipaddress.IPv6Address(name.rpartition("@")[2]).packed)
    except ValueError:
        return False


def _without_slots(word: str, where: str) -> str:
    """`node1:8` is MPICH's count of slots."""
    if _is_ipv6(bare := word.removeprefix("[").removesuffix("]")):
        return bare
    name, colon, count = word.rpartition(":")
    if not (colon and count.isdecimal()):
        return word
    if int(count[:9]) > MAX_SLOTS or count == "22":
        raise UsageError(
            f"{where}: in {word[:60]!r}, is {count[:9]} a port or a count of slots? Leave a count "
            "out. For a port, give the host an alias with a `Port` in ~/.ssh/config"
        )
    return name.strip("[]") if _is_ipv6(name.strip("[]")) else name


def _expand(name: str, where: str) -> list[str]:
    """`node[01-04,07]`, as Slurm and pdsh write it."""
    ranges = re.findall(r"\[([\d,-]+)]", name)
    if not ranges or not re.fullmatch(r"\w[\w.,@\[\]-]+", name):
        return [name]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    # The library expands as it parses, so the size is estimated first.
    sizes = (sum(abs(int(b) - int(a)) for a, b in re.findall(r"(\d+)-(\d+)", r)) for r in ranges)
    if math.prod(size + 1 for size in sizes) > MAX_HOSTS:
        raise UsageError(f"{where}: more hosts than the limit of {MAX_HOSTS:,}")
    try:
        return list(NodeSet(name, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise UsageError(f"{where}: {name[:60]!r} is not a host range ({error})") from None


def read_hostfile(path: Path) -> list[str]:
    hosts: list[str] = []
    for number, line in enumerate(read_text(path, MAX_BYTES).splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            hosts += check_hosts([entry], f"{path}: line {number}")
        if len(hosts) > 10 * MAX_HOSTS:
            raise UsageError(f"{path}: more hosts than the limit of {MAX_HOSTS:,}")
    if not hosts:
        raise UsageError(f"{path}: names no host")
    # Schedulers list a host once for each slot. Only localhost is meant to stand twice.
    unique: dict[str, str] = {}
    for host in hosts:
        unique.setdefault(host.lower(), host)
    return hosts if set(unique) == {"localhost"} else list(unique.values())


def fold_hosts(names: Iterable[str]) -> str:
    """`node[01-04,07]`, as Slurm takes it."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    names = list(dict.fromkeys(names))
    plain = {name for name in names if re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII)}
    nodes = NodeSet(",".join(plain), resolver=RESOLVER_NOGROUP, fold_axis=[-1])
    return ",".join(filter(None, [str(nodes), *(name for name in names if name not in plain)]))
