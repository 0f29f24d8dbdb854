"""The control network, launchers' variables and host names, without any worker."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
import zmq

import chipmark
from chipmark import UsageError
from chipmark.base.errors import RunStopped
from chipmark.base.run import launched, messages, sockets
from chipmark.base.run.starting import forwarded_variables
from chipmark.base.settings.env import split_commas
from chipmark.base.settings.hosts import check_hosts
from chipmark.base.settings.launcher import find_launcher

SRUN = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_JOB_ID": "7"}


@pytest.fixture
def variables(monkeypatch):
    def set_all(values):
        for name, value in values.items():
            monkeypatch.setenv(name, value)

    return set_all


def test_only_who_knows_the_secret_reaches_the_supervisor():
    listener, context = sockets.Listener(remote=False), zmq.Context()
    try:
        invitation = listener.invitation
        plain = context.socket(zmq.DEALER)
        plain.connect(f"tcp://127.0.0.1:{invitation.ports[0]}")
        with suppress(zmq.Again):  # once it has been refused, a blocking send never returns
            plain.send(messages.Log(text="no secret").encode(), zmq.NOBLOCK)
        with pytest.raises(RunStopped, match="cannot reach"):
            sockets.connect(context, invitation.model_copy(update={"secret": "x"}), 0.5, print)
        own, _ = sockets.connect(context, invitation, 30, print)
        own.send(messages.Log(text="ours").encode())
        assert listener.receive(30)[1].text == "ours" and listener.receive(0.1) is None
    finally:
        context.destroy(0)
        listener.close()


def test_the_users_secret_and_the_job_both_enter_the_key(variables):
    secrets = set()
    for change in (SRUN, {"CHIPMARK_SECRET": "ours"}, {"SLURM_STEP_ID": "1"}):
        variables(change)
        listener = launched.listen(find_launcher())
        secrets.add(listener.invitation.secret)
        listener.close()
    assert len(secrets) == 3


@pytest.mark.parametrize(
    ("nodes", "first", "one_host"),
    [("gpu[10-11,03],a1", "gpu10", False), ("b7,a[1-2]", "b7", False), ("solo", "solo", True)],
)
def test_rank_0_is_sought_on_slurms_first_node(variables, nodes, first, one_host):
    variables({**SRUN, "SLURM_STEP_NODELIST": nodes})
    launcher = find_launcher()
    assert (launcher.first_host, launcher.one_host, launcher.offers_mpi) == (first, one_host, False)


def test_a_command_typed_in_a_slurm_shell_is_no_rank(variables):
    variables({**SRUN, "SLURM_PTY_PORT": "4000"})
    terminal, line = os.openpty()
    hold = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY); print(); input()"
    options = {"stdin": line, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-u", "-c", hold], **options) as shell:
        shell.stdout.readline()
        variables({"SLURM_TASK_PID": str(shell.pid)})
        in_shell = find_launcher()
        os.write(terminal, b"\n")
    variables({"SLURM_TASK_PID": str(os.getpid())})
    assert in_shell is None and find_launcher().size == 8


def test_in_a_slurm_job_each_node_keeps_its_own_devices(variables):
    variables({"CUDA_VISIBLE_DEVICES": "2", "NCCL_ALGO": "Ring", "TOKEN": "secret"})
    assert {"CUDA_VISIBLE_DEVICES", "NCCL_ALGO", "TOKEN"} - {*forwarded_variables()} == {"TOKEN"}
    variables({"SLURM_JOB_ID": "7"})
    assert "CUDA_VISIBLE_DEVICES" not in forwarded_variables()


def test_host_ranges_are_expanded_and_aliases_keep_their_case():
    hosts = check_hosts(split_commas("GPU-Two, node[08-10,12],a"), "--hosts")
    assert hosts == ["GPU-Two", "node08", "node09", "node10", "node12", "a"]


@pytest.mark.parametrize("name", ["n[1-999999999]", "n[5-1]", "n[1-2];reboot", "-o[1-2]", "@all"])
def test_a_bad_host_range_is_refused(name):
    with pytest.raises(UsageError, match="--hosts"):
        check_hosts([name], "--hosts")


def test_more_hosts_than_ssh_starts_at_once_all_get_their_answer(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text("#!/bin/sh\necho 'ssh: connect to host: No route' >&2; exit 255")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    rows = chipmark.run("computation-FP32", hosts="node[1-150]").results
    assert len(rows) == 150 and all("No route" in row.reason for row in rows)
