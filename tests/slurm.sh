#!/bin/bash
# Run COMMAND beside a Slurm cluster of node1 and node2. Use it inside hosts.sh:
#
#   hosts.sh slurm.sh srun --nodes 2 hostname
#
# SLURM_EXTRA is one more line for slurm.conf. Needs Debian's slurmctld, slurmd and slurm-client.
set -euo pipefail

state=/run/slurm-test
mkdir -p $state
export SLURM_CONF=$state/slurm.conf
echo CgroupPlugin=cgroup/v1 >$state/cgroup.conf
cat >$SLURM_CONF <<CONF
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$state
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/%n.log
NodeName=node[1-2] CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
${SLURM_EXTRA:-}
CONF
slurmctld -i
on node1 slurmd
on node2 slurmd
for _ in $(seq 100); do
    [[ $(sinfo --noheader --states idle --format %D) == 2 ]] && break
    sleep 0.2
done
exec "$@"
