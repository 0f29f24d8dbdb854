"""The supervisor: it takes a plan through its workers, case by case. It never imports torch."""

from __future__ import annotations

import itertools
from collections import Counter
from functools import cache

from chipmark.base.errors import CaseEnded, RunStopped, UsageError, describe
from chipmark.base.plugins.case import StoredChoice
from chipmark.base.plugins.registry import Registry
from chipmark.base.plugins.slots import Slot
from chipmark.base.results.model import Finding
from chipmark.base.results.parts import ends_of
from chipmark.base.run import messages
from chipmark.base.run.burn_in import for_burn_in, in_pieces, next_round
from chipmark.base.run.dispatch import Dispatcher, Supply
from chipmark.base.run.launched import first_mpi_job
from chipmark.base.run.mpi_workers import MpiWorkers
from chipmark.base.run.placement import launch_advice
from chipmark.base.run.plan import Job
from chipmark.base.run.recorder import Recorder
from chipmark.base.run.rows import error_row
from chipmark.base.run.scheduler import CaseScheduler
from chipmark.base.run.sick_hosts import SickHosts
from chipmark.base.run.tuning import look_up
from chipmark.base.run.workers import Workers
from chipmark.base.settings.values import GroupSettings, chosen_backend


class Supervisor:
    def __init__(
        self, workers: Workers, registry: Registry, recorder: Recorder, tuning: bool = False
    ) -> None:
        self._workers, self._registry, self._recorder = workers, registry, recorder
        self._plan, self._progress, self._tuning = workers.plan, recorder.progress, tuning
        self._log_once = cache(self._progress.log)
        self._mpi, self._sick_hosts = MpiWorkers(workers), SickHosts()
        self._rounds: Counter[str] = Counter()  # that each case has had

    def work(self) -> None:
        workers, result = self._workers, self._recorder.result
        workers.discover()
        result.vendor = workers.hellos[0].vendor if workers.hellos else self._plan.vendor
        self._recorder.set_hosts(workers.hosts, workers.slots)
        result.asked_hosts = workers.asked_hosts
        advice = launch_advice(workers.hellos) if workers.launcher else ()
        result.notes += [Finding(kind="launch", message=text) for text in advice]
        told = {text: host.name for host in workers.hosts for text in host.notes}
        result.notes += [
            Finding(kind="devices", message=f"{at}: {text}") for text, at in told.items()
        ]
        for text in (*workers.lost.values(), *(note.message for note in result.notes)):
            self._progress.log(text)
        self._recorder.save()

        # A fault in MPI may end the launcher, so those cases come last.
        by_mpi = [job for job in self._plan.jobs if workers.slots and self._takes_mpi(job)]
        jobs = [job for job in self._plan.jobs if job not in by_mpi] + by_mpi
        if not by_mpi:
            for site in set(workers.sites.values()):
                workers.connections.send(site.agent, messages.LeaveMpi())
        if self._plan.duration is None:
            for number, job in enumerate(jobs, 1):
                self._run_case(job, job in by_mpi, number)
        else:
            self._burn_in([for_burn_in(job, self._plan) for job in jobs], len(jobs) - len(by_mpi))

    def _burn_in(self, jobs: list[Job], first_by_mpi: int) -> None:
        """The first round is always whole, so that the verdict covers every case."""
        recorder = self._recorder
        end = recorder.seconds + (self._plan.duration or 0)
        for round_number in itertools.count(1):
            for index, job in enumerate(jobs):
                if round_number > 1 and recorder.seconds >= end:
                    return
                self._run_case(job, index >= first_by_mpi, index + 1)
            self._progress.finish_round(round_number, end - recorder.seconds, recorder.so_far())
            if not any(map(self._slots_left, jobs)):
                return

    def _run_case(self, job: Job, by_mpi: bool, number: int) -> None:
        recorder, name = self._recorder, job.case.name
        self._progress.begin(name, number, len(self._plan.jobs))
        is_first, began = not self._rounds[name], recorder.seconds
        pieces = in_pieces(job)
        while is_first or self._slots_left(job):
            if pieces or self._plan.duration:
                self._run(next_round(pieces or job, self._rounds[name]), by_mpi, in_rounds=True)
            else:
                self._run(job, by_mpi, in_rounds=False)
            self._rounds[name] += 1
            if (
                not pieces
                or recorder.seconds >= began + job.settings.seconds
                or not self._slots_left(job)
            ):
                break
        spent = recorder.result.case_seconds
        spent[name] = round(spent.get(name, 0) + recorder.seconds - began, 2)
        recorder.save_if_due(case_ended=True)
        if is_first:
            self._progress.finish(recorder.rows(name))

    def _slots_left(self, job: Job) -> list[Slot]:
        """A part that hung, failed or lacks the case would only do so again."""
        ended = [
            row for row in self._recorder.rows(job.case.name) if row.status not in ("ok", "wrong")
        ]
        if any(row.host is None for row in ended):
            return []
        ranks = {rank for row in ended for rank in (row.rank, *ends_of(row))}
        return [slot for slot in self._workers.slots if slot.rank not in ranks]

    def close(self, gently: bool) -> None:
        self._mpi.close(gently)

    def _backend(self, job: Job) -> str | None:
        """As the user or the vendor chose it."""
        vendor = self._registry.vendors.get(str(self._recorder.result.vendor))
        if backend := chosen_backend(job.settings):
            return backend
        if vendor and isinstance(job.settings, GroupSettings) and self._workers.slots:
            return vendor.defaults(job.case.name, self._workers.slots[0].device).get("backend")
        return None

    def _takes_mpi(self, job: Job) -> bool:
        workers, backend = self._workers, self._backend(job)
        if job.case.scope == "device" or len(workers.slots) < 2:
            return False
        if backend or not workers.hellos[0].on_processor:
            return backend == "mpi"
        if workers.launcher:
            same_variables = job.variables == first_mpi_job(self._plan).variables
            return workers.launcher.offers_mpi and same_variables
        return bool(self._plan.hosts) and job.case.scope != "pair"

    def _run(self, job: Job, by_mpi: bool, in_rounds: bool) -> None:
        workers = self._workers
        workers.ping_hosts()
        slots, left_out = self._slots_left(job), workers.lost
        if job.case.scope == "cluster":
            left_out |= self._sick_hosts.set_aside
            slots = [slot for slot in slots if slot.host not in self._sick_hosts.set_aside]
        try:
            if slots:
                self._schedule(job, slots, self._supply(job) if by_mpi else workers, in_rounds)
        except (RunStopped, UsageError):
            raise
        except (Exception, SystemExit) as error:  # a plugin's mistake costs only its own case
            self._recorder.add(error_row(job, None, describe(error)))
        for host, reason in left_out.items():
            self._recorder.add(error_row(job, host, reason))

    def _supply(self, job: Job) -> Supply:
        try:
            self._mpi.prepare(job)
        except CaseEnded as error:
            if self._backend(job):
                raise
            self._log_once(f"going on without MPI: {error}")
            return self._workers
        return self._mpi

    def _schedule(self, job: Job, slots: list[Slot], supply: Supply, in_rounds: bool) -> None:
        result = self._recorder.result
        vendor = self._registry.vendors.get(str(result.vendor))
        software = {host.name: host.software for host in result.hosts}
        known: dict[tuple[str, ...], list[StoredChoice]] = {}

        def stored(slot: Slot) -> list[StoredChoice]:
            if vendor is None or self._tuning or slot.sharers > 1:
                return []
            chip, versions = slot.device.name, software[slot.host]
            if (key := (chip, *versions.values())) not in known:
                known[key] = look_up(vendor, chip, job.case.name, versions, self._log_once)
            return known[key]

        if job.case.scope == "device":  # all at once, even if they then run in turn
            supply.ensure_started(slots, job)
        recorder, say = self._recorder, self._progress.say
        dispatcher = Dispatcher(
            job, self._workers, supply, self._sick_hosts, recorder.errors, say, self._tuning
        )
        ranked = (
            row for row in recorder.rows(job.case.name) if row.members or row.rank is not None
        )
        earlier = {row.first_rank: row for row in ranked} if in_rounds else None
        job.case.schedule(CaseScheduler(job, slots, dispatcher.run, recorder, stored, earlier))
        if not self._recorder.rows(job.case.name):
            raise CaseEnded("its `schedule` measured nothing")
